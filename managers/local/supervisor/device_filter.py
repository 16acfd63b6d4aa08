"""Closing devices to a v2 cgroup, which has no file for that: the kernel asks a BPF program at each opening."""

import ctypes
import errno
import os
import resource
import struct
import sys

from .system import Ignoring, libc

_BPF_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2  # Programs of the groups above go on holding.
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95


def deny_devices(folder: str, denied: list[tuple[int, int]]) -> None:
    """The program lasts as long as the cgroup does."""
    program = _load(_program(denied))
    try:
        target = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("=IIII", target, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(target)
    finally:
        os.close(program)


def _load(code: bytes) -> int:
    """Before Linux 5.11 all of a user's programs count as locked memory, of which even root may have only 64 KiB."""
    text, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"Apache-2.0")
    addresses = map(ctypes.addressof, (text, licence))
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    with Ignoring(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    try:
        return _bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)  # The job inherits it.


def _program(denied: list[tuple[int, int]]) -> bytes:
    """Register 1 points at three words: the kind of access above the device's type, its major, and its minor."""
    kind, major, minor = 2, 3, 4
    code = [_instruction(_LOAD_WORD, to, 1, offset) for to, offset in ((kind, 0), (major, 4), (minor, 8))]
    code += _instruction(_AND, kind, value=0xFFFF), _instruction(_SET, 0, value=0)
    for numbers in denied:
        tests = zip((kind, major, minor), (3, 2, 1), (_CHARACTER_DEVICE, *numbers), strict=True)
        code += [_instruction(_SKIP_UNLESS_EQUAL, register, 0, skip, value) for register, skip, value in tests]
        code.append(_instruction(_EXIT))
    return b"".join([*code, _instruction(_SET, 0, value=1), _instruction(_EXIT)])


def _instruction(operation: int, to: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", operation, source << 4 | to, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if sys.byteorder != "little" or (call := _BPF_CALL.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "not supported on this processor", "a BPF device filter")
    buffer = ctypes.create_string_buffer(attributes, 128)
    result: int = libc.syscall(ctypes.c_long(call), ctypes.c_long(command), buffer, ctypes.c_long(len(buffer)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "a BPF device filter")
    return result
