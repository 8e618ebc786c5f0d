"""The dispatcher's record of what a subagent did, and its transcript."""

import json

from events import until_exists
from models import Call, Fail, call, calls
from tools.support import patiently

from .support import NOTHING, ORCHESTRATOR, by_goal, every_provider, log_of, shell, spawns

WRITES = ["--allow-write=out", "--allow-tool=*"]


def paths(directory, *names):
    return [str(directory / name) for name in names]


@every_provider
def test_a_claimed_write_is_not_in_the_evidence(dispatcher, agent, out):
    script = [call("write_file", path="report", content="x"), "I wrote out/report."]
    outcome, _ = agent(script, *WRITES)
    assert outcome["result"] == {"summary": "I wrote out/report."}
    tried = {"write_file": 1}
    assert outcome["evidence"] == {**NOTHING, "calls": tried, "failed_calls": tried}
    assert not list(dispatcher.cwd.rglob("report"))


def test_the_model_cannot_write_its_own_record(agent):
    forged = {"evidence": {"files_changed": ["/forged"]}, "usage": {"turns": 0}}
    script = [call("run", code=f"print({json.dumps(forged)!r})"), json.dumps(forged)]
    outcome, _ = agent(script, "--schema={}")
    assert (outcome["result"], outcome["usage"]["turns"]) == (forged, 2)
    assert outcome["evidence"] == {**NOTHING, "calls": {"run": 1}}


def test_files_that_tools_read_and_changed(dispatcher, agent, out):
    for name, text in {"read": "", "found": "needle", "passed": "hay", "edited": "old"}.items():
        (out / name).write_text(text)
    script = [
        call("read_file", path="out/../out/read"),
        call("read_file", path="out/absent"),
        call("search", pattern="needle"),
        call("edit_file", path="out/edited", old="old", new="new"),
        call("write_file", path="out/made", content=""),
        "done",
    ]
    assert agent(script, *WRITES)[0]["evidence"] == {
        **NOTHING,
        "calls": {"read_file": 2, "search": 1, "edit_file": 1, "write_file": 1},
        "failed_calls": {"read_file": 1},
        "files_read": paths(out, "found", "read"),
        "files_changed": paths(out, "edited", "made"),
    }


def test_files_that_code_changed(agent, out):
    for name in ["appended", "backdated", "kept", "mode", "moved", "removed"]:
        (out / name).write_text("old")
    code = """cd out; cat kept >/dev/null; echo >>appended; chmod 600 mode; mv moved arrived; rm removed
        touch -r backdated "$TMPDIR/then"; printf new >backdated; touch -r "$TMPDIR/then" backdated
        mkdir deep; touch deep/made"""
    outcome, model = agent([shell(code), "I changed nothing."], *WRITES)
    assert model.replies()[0]["status"] == "ok"
    changed = ["appended", "arrived", "backdated", "deep", "deep/made", "mode", "moved", "removed"]
    assert outcome["evidence"]["files_changed"] == paths(out, *changed)


def test_files_that_code_read(agent, out):
    for name in ["by_shell", "by_python", "unread"]:
        (out / name).write_text("text")
    script = [
        shell("cd out; ls; wc ../out/by_shell absent; echo >$TMPDIR/own; cat $TMPDIR/own"),
        call("run", code="import json, ssl; print(json.dumps(open('out/by_python').read()))"),
        "done",
    ]
    evidence = agent(script)[0]["evidence"]
    assert evidence["files_read"] == paths(out, "by_python", "by_shell")
    assert "incomplete" not in evidence


def test_without_the_watch_the_files_are_marked_incomplete(agent, out):
    evidence = agent([shell("touch out/made"), "done"], *WRITES, "--no-watch")[0]["evidence"]
    assert evidence["incomplete"] == ["files_changed", "files_read"]


def test_a_goal_lists_what_it_was_refused_and_keeps_its_answer(dispatcher, agent):
    outcome, _ = agent([call("write_file", path="report", content=""), "I could not."], *WRITES[1:])
    assert (outcome["status"], outcome["refused"]) == ("ok", [f"write {dispatcher.cwd}/report"])
    assert outcome["hint"] == f"--allow-write {dispatcher.cwd}"


def test_changes_are_on_record_when_the_code_and_the_model_fail(agent, out):
    outcome, _ = agent([shell("touch out/made; exit 1"), Fail(400)], *WRITES)
    assert outcome["status"] == "failed"
    assert outcome["evidence"]["files_changed"] == paths(out, "made")


def test_changes_are_on_record_when_it_is_stopped_in_the_middle_of_code(agent, out):
    def attempt(seconds):
        outcome, _ = agent([shell("touch out/made; sleep 60")], *WRITES, f"--timeout={seconds}")
        return outcome if (out / "made").exists() else None

    outcome = patiently(attempt)
    assert (outcome["status"], outcome["evidence"]["calls"]) == ("timeout", {"run": 1})
    assert outcome["evidence"]["files_changed"] == paths(out, "made")


def test_without_a_sandbox_the_changes_are_marked_incomplete(dispatcher, agent):
    evidence = agent([shell("touch made"), "done"], "--no-sandbox")[0]["evidence"]
    assert (dispatcher.cwd / "made").exists()
    assert evidence["incomplete"] == ["files_changed", "files_read", "urls"]


def test_code_with_a_network_makes_the_urls_incomplete(agent, site):
    assert "incomplete" not in agent(["done"], site.grant)[0]["evidence"]
    evidence = agent([shell("true"), "done"], site.grant)[0]["evidence"]
    assert evidence["incomplete"] == ["urls"]


def test_no_name_keeps_a_file_off_the_record(agent, out):
    name = ".dispatcher-scratch-x"
    script = [call("write_file", path=f"out/{name}", content=""), "done"]
    assert agent(script, *WRITES)[0]["evidence"]["files_changed"] == paths(out, name)


def test_a_directory_s_mode_is_a_change(agent, out):
    evidence = agent([shell("chmod 701 out"), "done"], *WRITES)[0]["evidence"]
    assert evidence["files_changed"] == [str(out)]


def test_code_that_overlaps_loses_no_change(agent, out):
    codes = [f"touch out/a; {until_exists('out/b')}echo 1", f"{until_exists('out/a')}touch out/b"]
    step = calls(*(Call("run", {"language": "sh", "code": code}) for code in codes))
    assert agent([step, "done"], *WRITES)[0]["evidence"]["files_changed"] == paths(out, "a", "b")


def test_a_child_s_change_is_in_its_own_record_while_a_sibling_runs(agent, out):
    script = by_goal(
        main=[spawns("quick", "slow"), "done"],
        quick=[
            shell(f"{until_exists('out/begun')}touch out/made"),
            shell("touch out/over"),
            "done",
        ],
        slow=[shell(f"touch out/begun; {until_exists('out/over')}true"), "done"],
    )
    _, model = agent(script, ORCHESTRATOR, *WRITES)
    quick, slow = (reply["evidence"]["files_changed"] for reply in model.replies())
    assert (quick, slow) == (paths(out, "made", "over"), paths(out, "begun"))


def test_a_retry_that_cannot_start_keeps_the_record(agent, out):
    (out / "inner").mkdir()
    flags = [*WRITES, "--allow-read=out/inner", "--retries=1", "--retry-delay=0"]
    outcome, _ = agent([shell("rmdir out/inner"), Fail(400)], *flags)
    assert (outcome["attempts"], outcome["usage"]["turns"]) == (2, 2)
    assert outcome["evidence"]["files_changed"] == paths(out, "inner")


def test_urls_include_redirects_but_not_what_was_refused(agent, site, start_site):
    other = start_site()
    page = site.url("say", text="here")
    moved, away = site.url("redirect", to=page), site.url("redirect", to=other.url("say"))
    script = [*(call("http", url=url) for url in [moved, away, other.url("echo")]), "done"]
    evidence = agent(script, "--allow-tool=http", site.grant)[0]["evidence"]
    assert evidence["urls"] == sorted([moved, page, away])
    assert (evidence["failed_calls"], other.requests) == ({"http": 2}, [])


def test_evidence_is_bounded_and_says_when_it_is_cut(agent, out, site):
    for number in range(100):
        (out / f"old-{number}").write_text("needle")
    script = [
        call("search", pattern="needle"),
        shell("cd out; touch $(seq 300)"),
        calls(*(Call("http", {"url": site.url("say", text=f"{n:x<500}")}) for n in range(20))),
        calls(*(Call(f"invented_{number}") for number in range(100))),
        "done",
    ]
    evidence = agent(script, *WRITES, site.grant)[0]["evidence"]
    assert evidence["incomplete"] == ["files_changed", "files_read", "urls"]
    assert sum(evidence["calls"].values()) == 122 and len(json.dumps(evidence)) < 10_000


@every_provider
def test_the_log_has_the_transcript(dispatcher, agent):
    dispatcher.write("notes", "a needle")
    step = calls(Call("read_file", {"path": "notes"}), text="Looking.")
    outcome, _ = agent([step, "Found it."])
    lines = [line for line in log_of(dispatcher, outcome).splitlines() if line.startswith("[")]
    assert lines[0].startswith("[system] ")
    assert lines[1:] == [
        "[user] Goal: main",
        "[assistant] Looking.",
        '[call] read_file {"path":"notes"}',
        '[tool] {"content":"a needle"}',
        "[assistant] Found it.",
    ]
