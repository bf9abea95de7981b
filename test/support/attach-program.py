"""Attaches a program that passes every frame: DEVICE HOOK. It is detached when this process exits."""
import ctypes
import os
import platform
import socket
import struct
import sys

SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
PROG_LOAD, LINK_CREATE, SCHED_CLS, XDP = 5, 28, 3, 6
# The program's type and verdict, and the link's attach type and flags.
HOOKS = {
    "tcx ingress": (SCHED_CLS, 0, 46, 0),
    "tcx egress": (SCHED_CLS, 0, 47, 0),
    "generic": (XDP, 2, 37, 2),
    "native": (XDP, 2, 37, 4),
}
libc = ctypes.CDLL(None, use_errno=True)


def call_bpf(command, request):
    result = libc.syscall(SYS_BPF, command, ctypes.create_string_buffer(request, 128), 128)
    if result < 0:
        sys.exit(os.strerror(ctypes.get_errno()))
    return result


program_type, verdict, attach_type, flags = HOOKS[sys.argv[2]]
code = ctypes.create_string_buffer(struct.pack("BBhi" * 2, 0xB7, 0, 0, verdict, 0x95, 0, 0, 0))
license_name = ctypes.create_string_buffer(b"MIT")
program = call_bpf(PROG_LOAD, struct.pack("IIQQ", program_type, 2, ctypes.addressof(code), ctypes.addressof(license_name)))
call_bpf(LINK_CREATE, struct.pack("IIII", program, socket.if_nametoindex(sys.argv[1]), attach_type, flags))
print("ready", flush=True)
sys.stdin.read()
