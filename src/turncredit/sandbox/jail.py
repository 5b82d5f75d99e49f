"""Confines the calling process for good. Landlock decides which files it opens, and seccomp which calls it makes.

Neither needs a privilege or a namespace, so both work in an ordinary Pod.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import signal
import site
import socket
import struct
import sys
import sysconfig
import termios
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Any

from turncredit.sandbox.job import Limits, SandboxError

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo", "/etc/ld.so.cache", "/dev/urandom")
_OPEN_FILES = 32

# Landlock. Its calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_FILE = 1 << 1, 1 << 2, 1 << 3, 1 << 5, 1 << 8
_EVERY_RIGHT = (1 << 13) - 1  # of its first version. What later ones added is left to seccomp.

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_ALLOW, _ERRNO, _MASKED_EQUAL, _CLONE_THREAD = 0x7FFF0000, 0x50000, 7, 0x10000
_ALL = 2**32 - 1  # the kernel reads these arguments as 32 bits

# Anything else fails with EPERM: sockets, new processes, signals to others, changing a file's mode or times.
_CALLS = """
    read readv pread64 write writev pwrite64 lseek close dup dup2 dup3 pipe pipe2 ftruncate fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    unlink unlinkat rename renameat renameat2 umask
    brk mremap munmap mprotect madvise futex set_robust_list rseq sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer pause restart_syscall
    clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep getrusage getrlimit getrandom
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait getsockname sendto recvfrom
    getpid getppid gettid getuid geteuid getgid getegid uname sysinfo exit exit_group
"""

_libc = ctypes.CDLL(None, use_errno=True)


class Jail:
    """Made once, and entered by each forked worker."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxError("it needs Linux")
        _checked("Landlock, which needs Linux 5.13 with that security module on", "syscall", _CREATE_RULESET, 0, 0, 1)
        self._filter = ctypes.create_string_buffer(program := _seccomp_program())
        self._program = struct.pack("HP", len(program) // 8, ctypes.addressof(self._filter))
        places = [*_SYSTEM, *libraries(), f"{sys.base_prefix}/lib"]
        self._rights = {
            str(path): _READ_FILE | _READ_DIR * path.is_dir() for path in map(Path, places) if path.exists()
        }
        self._rights[os.devnull] = _READ_FILE | _WRITE_FILE

    def enter(self, scratch: Path, limits: Limits) -> None:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _checked("no_new_privs", "prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        self._restrict_files(scratch)
        for kind, most in {
            resource.RLIMIT_AS: mapped + limits.memory_bytes,
            resource.RLIMIT_CPU: ceil(limits.seconds) + 1,
            resource.RLIMIT_FSIZE: max(limits.disk_bytes, limits.output_bytes) + 1,
            resource.RLIMIT_NOFILE: _OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            resource.setrlimit(kind, (most, most))
        _checked("dropping capabilities", "capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
        _checked("a parent-death signal", "prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        _checked("seccomp", "prctl", _PR_SET_SECCOMP, 2, self._program, 0, 0)

    def _restrict_files(self, scratch: Path) -> None:
        ruleset = _checked("Landlock", "syscall", _CREATE_RULESET, struct.pack("Q", _EVERY_RIGHT), 8, 0)
        own = _READ_FILE | _READ_DIR | _WRITE_FILE | _MAKE_FILE | _REMOVE_FILE
        for path, rights in (self._rights | {str(scratch): own}).items():
            place = os.open(path, os.O_PATH)
            _checked("Landlock", "syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)
            os.close(place)
        _checked("Landlock", "syscall", _RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)


def libraries() -> list[str]:
    """Not `sys.path`, where an editable install puts its whole project, with that one's data and secrets."""
    return [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        *([site.USER_SITE or ""] * bool(site.ENABLE_USER_SITE)),
    ]


def _checked(what: str, function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise SandboxError(f"the kernel refused {what} ({os.strerror(ctypes.get_errno())})")
    return result


def _rules() -> Iterator[tuple[int, str, tuple[int, int, int] | None]]:
    """An action, a call, and perhaps a condition: an argument's place, a mask, and the value under that mask."""
    yield from ((_ALLOW, name, None) for name in _CALLS.split())
    for name, flags in (("open", 1), ("openat", 2)):
        # Opening to read with O_TRUNC empties a file, and Landlock's first version lets it.
        yield _ALLOW, name, (flags, os.O_TRUNC, 0)
        yield from ((_ALLOW, name, (flags, os.O_ACCMODE, mode)) for mode in (os.O_WRONLY, os.O_RDWR))
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        yield _ALLOW, "fcntl", (1, _ALL, command)
    for request in (termios.TCGETS, termios.FIONBIO, termios.FIOCLEX):
        yield _ALLOW, "ioctl", (1, _ALL, request)
    yield _ALLOW, "mmap", (3, 0xF, mmap.MAP_PRIVATE)  # shared pages can outlive their mapping, and so its limit
    yield _ALLOW, "prlimit64", (0, _ALL, 0)
    yield _ALLOW, "socketpair", (1, 0xF, socket.SOCK_STREAM)  # asyncio needs one, and it reaches only its other end
    yield _ALLOW, "clone", (0, _CLONE_THREAD, _CLONE_THREAD)
    yield _ERRNO | errno.ENOSYS, "clone3", None  # its flags cannot be read, and this makes libc use clone


def _seccomp_program() -> bytes:
    try:
        library: Any = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise SandboxError("libseccomp is not installed; on Debian and Ubuntu it is libseccomp2") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ERRNO | errno.EPERM))
    for action, name, condition in _rules():
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number < 0:  # not on this architecture
            continue
        test = struct.pack("IIQQ", condition[0], _MASKED_EQUAL, *condition[1:]) if condition else None
        if library.seccomp_rule_add_array(context, action, number, int(bool(test)), test):
            raise SandboxError(f"libseccomp refused the rule for {name}")
    with os.fdopen(os.memfd_create("filter"), "rb") as file:
        if library.seccomp_export_bpf(context, file.fileno()):
            raise SandboxError("libseccomp could not build the filter")
        file.seek(0)
        return file.read()
