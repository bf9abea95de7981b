"""Executes its arguments under a seccomp filter that fails io_uring_setup with EPERM, as container runtimes do."""
import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, SECCOMP_MODE_FILTER, SYS_IO_URING_SETUP = 22, 2, 425
BPF_LOAD_WORD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x50000, 0x7FFF0000

instructions = [
    (BPF_LOAD_WORD, 0, 0, 0),
    (BPF_JUMP_IF_EQUAL, 0, 1, SYS_IO_URING_SETUP),
    (BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EPERM),
    (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
]
bytecode = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in instructions))
program = struct.pack("HP", len(instructions), ctypes.addressof(bytecode))
if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) != 0:
    sys.exit(f"PR_SET_SECCOMP: {os.strerror(ctypes.get_errno())}")
os.execvp(sys.argv[1], sys.argv[1:])
