"""fail_call.py CALL ERRNO COMMAND...: runs a command under a seccomp filter that fails one call."""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {
    "landlock_create_ruleset": 444,
    "pidfd_getfd": 438,
    "ptrace": {"x86_64": 101, "aarch64": 117}[os.uname().machine],
}
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

call, error, *command = sys.argv[1:]
steps = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, NUMBERS[call]),
    (RETURN, 0, 0, FAIL | getattr(errno, error)),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
prctl = ctypes.CDLL(None).prctl
prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program), 0, 0) == 0
os.execv(command[0], command)
