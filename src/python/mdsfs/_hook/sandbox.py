"""Cuts the forked child off from everything through which it could change the run.

A fork copies private memory, but still shares descriptors, shared memory, files and other processes. This
guards against what samplers and datasets do in good faith; it is no defence against hostile code.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import errno
import fcntl
import gc
import io
import mmap
import os
import signal
import stat
import sys
from collections.abc import Container, Iterator
from typing import Any, NoReturn

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_MAP_FIXED = 0x10
_COPY_BUDGET = 32 << 20  # bytes of shared memory

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_WRITES = 0x1FF2  # writing, removing and making files of every kind
_LANDLOCK_TRUNCATE = 1 << 14  # from version 3
_LANDLOCK_TCP = 3  # bind and connect, from version 4

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FORBIDDEN_EVENTS = frozenset(
    """os.chmod os.chown os.exec os.fork os.forkpty os.kill os.killpg os.link os.mkdir os.posix_spawn os.remove
    os.removexattr os.rename os.rmdir os.setxattr os.symlink os.system os.truncate os.utime socket.bind
    socket.connect socket.sendmsg socket.sendto sqlite3.connect subprocess.Popen syslog.syslog""".split()
)
_COLLECTIVES = (
    "all_",
    "barrier",
    "broadcast",
    "gather",
    "irecv",
    "isend",
    "recv",
    "reduce",
    "scatter",
    "send",
)

_kept: list[object] = []  # what mustn't be finalised here
_permits: list[bool] = []


class Refused(BaseException):
    """Not an Exception, which the code that we are stopping might catch."""


def enter(parent: int, shared_address: int, in_mounts: Container[int]) -> None:
    """The mapping at `shared_address` stays shared. Those `in_mounts` aren't copied, which would fetch them."""
    libc = ctypes.CDLL(None, use_errno=True)
    gc.freeze()  # the parent's garbage has finalisers, which are the parent's to run
    sys.settrace(None)
    sys.setprofile(None)
    _end_with(parent, libc)
    _reset_signals(libc)
    null = _drop_descriptors()
    _unshare_memory(libc, shared_address, in_mounts)
    _release_locks(libc)
    _refuse_collectives()
    _block_writes_in_kernel(libc)
    _block_writes_in_python(null)
    # OpenMP's threads didn't come along, and the next parallel operation would wait for them for ever.
    sys.modules["torch"].set_num_threads(1)


def fork() -> int:
    """For the hook's own use, inside the sandbox. The child ends with this process."""
    parent, libc = os.getpid(), ctypes.CDLL(None)
    with _permitted():
        pid = os.fork()
    if pid == 0:
        _end_with(parent, libc)
    return pid


def kill(child: int) -> None:
    with _permitted():
        os.kill(child, signal.SIGKILL)


@contextlib.contextmanager
def _permitted() -> Iterator[None]:
    _permits.append(True)
    try:
        yield
    finally:
        _permits.pop()


def _end_with(parent: int, libc: ctypes.CDLL) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def _reset_signals(libc: ctypes.CDLL) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    # A crash here is an expected way to fail, and deserves no core dump.
    for name in "ABRT", "BUS", "FPE", "ILL", "QUIT", "SEGV", "TRAP", "XCPU", "XFSZ":
        libc.signal(int(signal.Signals[f"SIG{name}"]), libc._exit)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _reopen(fd: int) -> bool:
    """Gives a file that is open for reading, such as a table of labels, a position of its own."""
    try:
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY or not stat.S_ISREG(
            os.fstat(fd).st_mode
        ):
            return False
        position = os.lseek(fd, 0, os.SEEK_CUR)
        own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    except OSError:
        return False
    os.lseek(own, position, os.SEEK_SET)
    os.dup2(own, fd)
    os.close(own)
    return True


def _drop_descriptors() -> int:
    """Points them at /dev/null. Closing them would hand their numbers, still in use, to new files."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd != null and not _reopen(fd):
            os.dup2(null, fd)
    _kept.extend((sys.stdout, sys.stderr))
    sys.stdout = sys.stderr = os.fdopen(os.dup(null), "w", errors="replace")
    return null


def _shared_mappings() -> list[tuple[int, int, bytes]]:
    """The size, address and name of each that can be written, smallest first."""
    mappings = []
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, access, *rest = line.split(None, 5)
            if access[1:2] == b"w" and access[3:4] == b"s":
                start, end = (int(bound, 16) for bound in span.split(b"-"))
                mappings.append((end - start, start, rest[3] if len(rest) > 3 else b""))
    return sorted(mappings)


def _unshare_memory(libc: ctypes.CDLL, spared: int, in_mounts: Container[int]) -> None:
    """Counters, locks and small tensors become private copies. Writing to anything larger ends the child."""
    libc.mmap.restype = ctypes.c_void_p
    budget = _COPY_BUDGET
    for size, start, name in _shared_mappings():
        if start == spared or name.startswith(b"/memfd:mds"):
            continue
        span = ctypes.c_void_p(start), ctypes.c_size_t(size)
        is_device = name.startswith((b"/dev/", b"anon_inode:")) and not name.startswith(
            (b"/dev/shm", b"/dev/zero")
        )
        if size > budget or is_device or start in in_mounts:
            failed = libc.mprotect(*span, mmap.PROT_READ) != 0
        else:
            budget -= size
            content = ctypes.string_at(start, size)
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            failed = libc.mmap(*span, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0)) != start
            ctypes.memmove(start, content, 0 if failed else size)
        if failed:
            raise OSError(f"can't protect the run's shared memory: {os.strerror(ctypes.get_errno())}")


def _release_locks(libc: ctypes.CDLL) -> None:
    """A lock that a worker or another rank held as it was copied would stay held for ever."""
    locks = sys.modules.get("multiprocessing.synchronize")
    if not locks:
        return
    for lock in list(locks.util._afterfork_registry.values()):
        if isinstance(lock, (locks.Lock, locks.RLock)):
            semaphore = lock._semlock
            if semaphore._is_zero() and not semaphore._is_mine():
                libc.sem_post(ctypes.c_void_p(semaphore.handle))


def _refuse_collectives() -> None:
    """They could reach nobody, and would only hang until the deadline."""

    def refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise Refused("talks to other ranks during the epoch")

    distributed = sys.modules.get("torch.distributed")
    for name, value in list(vars(distributed).items()) if distributed else ():
        if name.startswith(_COLLECTIVES) and type(value) is type(refuse):
            setattr(distributed, name, refuse)


def _block_writes_in_kernel(libc: ctypes.CDLL) -> None:
    """Landlock, where the kernel has it, also stops writes made from C."""
    word = ctypes.c_long
    version = libc.syscall(word(_LANDLOCK_CREATE_RULESET), None, word(0), word(1))
    if version < 1:
        return
    files = _LANDLOCK_WRITES | (_LANDLOCK_TRUNCATE if version >= 3 else 0)
    handled = (ctypes.c_uint64 * 2)(files, _LANDLOCK_TCP if version >= 4 else 0)
    ruleset = libc.syscall(word(_LANDLOCK_CREATE_RULESET), handled, word(ctypes.sizeof(handled)), word(0))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    libc.syscall(word(_LANDLOCK_RESTRICT_SELF), word(ruleset), word(0))


def _open_arguments(command: Any) -> None:
    """A program such as ffmpeg can't run here, but a rehearsal still sees the files that it would be given."""
    for argument in command if isinstance(command, (list, tuple)) else ():
        with contextlib.suppress(OSError, TypeError, ValueError):
            if os.path.isfile(argument):
                os.close(os.open(argument, os.O_RDONLY))


def _block_writes_in_python(null: int) -> None:
    """What open() and mkdir() would make is thrown away, so that a dataset with a log still gets to its sample.

    Locks on files seem to be granted.
    """
    real_open = io.open

    def open_harmlessly(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(file, int) and set(mode) & set("wax+"):
            # np.memmap opens with "r+" unless it is told otherwise.
            file = os.open(file, os.O_RDONLY) if "r" in mode else os.dup(null)
        return real_open(file, mode, *arguments, **keywords)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and not isinstance(arguments[0], int) and arguments[2] & _WRITE_FLAGS
        if event == "subprocess.Popen":
            _open_arguments(arguments[1])
        if writes or (event in _FORBIDDEN_EVENTS and not _permits):
            raise PermissionError(errno.EPERM, f"{event} isn't allowed while mdsfs looks ahead")

    sys.dont_write_bytecode = True
    vars(builtins)["open"] = vars(io)["open"] = open_harmlessly
    vars(os)["mkdir"] = vars(fcntl)["flock"] = vars(fcntl)["lockf"] = lambda *_arguments, **_keywords: None
    sys.addaudithook(audit)
