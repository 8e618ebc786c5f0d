# shellcheck shell=sh
# What a shell script uses to talk to its dispatcher. It takes descriptors 8 and 9.
#
#     . "$SUBAGENT_SH"
#     found=$(subagent call search "{\"pattern\": $(subagent quote "$1")}")
#     subagent result "$found"

# Calls must get past a command substitution, and replies must not reach a child's stdin.
if [ -z "${_subagent_input+set}" ]; then
    IFS= read -r _subagent_input || :
    if [ -z "${SUBAGENT_NO_INPUT-}" ]; then
        exec 8<&0
    else
        _subagent_input=${_subagent_input:-"{}"}
        # Replies come on descriptor 8. A wrapper may have closed it, and then still has it itself.
        _subagent_pid=$$
        while [ "${SUBAGENT_TOOLS-}" = 1 ] && [ "$_subagent_pid" -gt 1 ]; do
            if [ "$(readlink "/proc/$_subagent_pid/fd/8")" = "$SUBAGENT_REPLIES" ]; then
                exec 8<"/proc/$_subagent_pid/fd/8"
                break
            fi
            _subagent_pid=$(sed 's/.*) . //; s/ .*//' "/proc/$_subagent_pid/stat")
        done
    fi
    exec 9>&1 </dev/null
    _subagent_tools=${SUBAGENT_TOOLS-}
    [ -z "$_subagent_tools" ] || export SUBAGENT_TOOLS=taken
fi

subagent() {
    case ${1-} in
    input) printf '%s\n' "$_subagent_input" ;;
    call) _subagent_call "${2:?usage: subagent call TOOL [PARAMS]}" "${3:-"{}"}" ;;
    tools)
        if [ -z "${SUBAGENT_TOOLS-}" ]; then
            echo '[]'
        else
            _subagent_call tools "{${2:+\"query\":$(_subagent_quote "$2")}}"
        fi
        ;;
    progress) _subagent_send '' progress "{\"message\":$(_subagent_quote "${2-}")}" ;;
    result) printf '\n%s\n' "${2:?usage: subagent result JSON}" >&9 ;;
    quote) _subagent_quote "${2-}" ;;
    *)
        echo 'usage: subagent input | call TOOL [PARAMS] | tools [QUERY] | progress TEXT | result JSON | quote TEXT' >&2
        return 2
        ;;
    esac
}

# Prints TEXT as a JSON string.
_subagent_quote() {
    printf '%s\n' "$1" | LC_ALL=C awk '
        BEGIN {
            for (code = 1; code < 32; code++) escaped[sprintf("%c", code)] = sprintf("\\u%04x", code)
            escaped["\""] = "\\\""
            escaped["\\"] = "\\\\"
            printf "\""
        }
        NR > 1 { printf "\\n" }
        {
            for (at = 1; at <= length($0); at++) {
                byte = substr($0, at, 1)
                printf "%s", (byte in escaped ? escaped[byte] : byte)
            }
        }
        END { print "\"" }'
}

# After a record separator, a call may stand in the middle of a line of other output.
_subagent_send() {
    printf '\036{"rpc":"%s",%s"method":"%s","params":%s}\n' \
        "$SUBAGENT_RPC" "$1" "$2" "$(printf '%s' "$3" | tr '\r\n' '  ')" >&9
}

# Prints the result, or the error on stderr. Background jobs take turns, since they share one pipe.
_subagent_call() (
    if [ -z "${SUBAGENT_TOOLS-}" ]; then
        # No reply can come, but the dispatcher must learn what was asked for.
        _subagent_send '' "$1" '{}'
        echo "ToolError: denied: this task has no tools; it needs --allow-tool $1" >&2
        exit 1
    fi
    if [ "$_subagent_tools" != 1 ]; then
        echo 'ToolError: invalid_call: a child process cannot call tools' >&2
        exit 1
    fi
    turn=$TMPDIR/.subagent-turn
    until mkdir "$turn" 2>/dev/null; do sleep 0.01; done
    trap 'rmdir "$turn"' EXIT
    trap 'exit 1' HUP INT TERM
    # The id is this subshell's pid, so the reply to a call that was given up is passed over.
    read -r id _ </proc/self/stat
    _subagent_send "\"id\":$id," "$1" "$2"
    reply=$(LC_ALL=C sed -n "/^{\"id\":$id,/{p;q;}" <&8)
    case $reply in
    "{\"id\":$id,\"result\":"*) printf '%s\n' "$reply" | LC_ALL=C sed 's/^[^,]*,"result"://; s/}$//' ;;
    *)
        printf '%s\n' "$reply" | sed -E 's/^[^,]*,"error":\{"code":"([a-z_]*)","message":"(([^"\\]|\\.)*)".*$/ToolError: \1: \2/' >&2
        exit 1
        ;;
    esac
)
