"""Forks a process that can't change the run. libmds cuts it off, by rehearsal/sandbox.h; this is Python's part."""

from __future__ import annotations

import ctypes
import errno
import gc
import os
import random
import sys
import threading
import traceback
from types import FrameType
from typing import Any

from .._libmds import library

# By the errno of a fork that is refused, or the ending of one that has retired.
REASONS = {
    errno.ENOMEM: "the job is near its memory limit, and a fork of it would take more",
    errno.ENOSYS: "it can't be run in a sandbox here, which needs seccomp and /proc",
}
# With these, a fork may abort, or corrupt a transfer that is under way, unless one of the variables is set.
_FORK_HAZARDS = {
    "libcxi": ("CXI_FORK_SAFE",),
    "libfabric": ("FI_EFA_FORK_SAFE", "RDMAV_FORK_SAFE", "IBV_FORK_SAFE", "CXI_FORK_SAFE"),
}
# The type of sandbox.h's functions, which keep the interpreter's lock.
FUNCTION = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_long, ctypes.c_long)

is_inside = False
_kept: list[object] = []  # what mustn't be finalised here


class Stop(BaseException):
    """Not an Exception, which a sampler or a dataset might catch in order to go on."""


def hazard() -> str:
    """Why this process mustn't fork, if it mustn't."""
    with open("/proc/self/maps", "rb") as maps:
        loaded = maps.read()
    getenv = ctypes.CDLL(None).getenv  # os.environ lacks what libraries have set
    getenv.restype = ctypes.c_char_p
    for name, variables in _FORK_HAZARDS.items():
        if f"/{name}".encode() in loaded and all(getenv(each.encode()) in (None, b"0") for each in variables):
            return f"{name} is loaded, which may not survive a fork; set {variables[0]}=1 to allow one"
    return ""


def is_from_signal_handler(error: BaseException) -> bool:
    """Then it is the script's, such as a timeout or a pre-emption, and only happened to be raised in the hook.

    A handler is known by the frame among its arguments: it may be wrapped, or no longer installed.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") == __package__:
            continue
        for value in frame.f_locals.values():
            if type(value[-1] if type(value) is tuple and value else value) is FrameType:
                return True
    return False


def fork(pids: list[int], spared: int = 0, ending: int = 0) -> int:
    """As os.fork, given mds_sandbox_fork's addresses. The result goes into `pids` before a handler can raise."""
    global is_inside
    state = random.getstate()
    # A signal that comes during the fork is handled inside a fork handler, where Python drops what is raised.
    dropped: list[Any] = []
    report, handles_signals = sys.unraisablehook, threading.current_thread() is threading.main_thread()
    try:
        if handles_signals:
            sys.unraisablehook = dropped.append
        # Unlike os.fork, it runs no Python in the child until that is cut off.
        pids.extend(map(FUNCTION(("mds_sandbox_fork", library())), [spared], [ending]))
    finally:
        if handles_signals:
            sys.unraisablehook = report
    if pids[-1] < 0:
        cause = -pids.pop()
        raise OSError(REASONS.get(cause, f"can't fork: {os.strerror(cause)}"))
    if pids[-1] == 0:
        try:
            is_inside = True
            random.setstate(state)  # the module seeds itself anew in a child
            gc.freeze()  # collecting the parent's garbage would only touch its pages
            sys.settrace(None)
            sys.setprofile(None)
            _kept.extend((sys.stdout, sys.stderr))
            sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")
            _release_locks()
            return 0
        except BaseException:
            os._exit(0)
    for each in dropped:
        if isinstance(each.exc_value, KeyboardInterrupt) or is_from_signal_handler(each.exc_value):
            raise each.exc_value
        report(each)
    return pids[-1]


def _release_locks() -> None:
    """A lock that a worker or another rank held as it was copied would stay held for ever."""
    locks = sys.modules.get("multiprocessing.synchronize")
    for lock in list(locks.util._afterfork_registry.values()) if locks else ():
        if locks and isinstance(lock, (locks.Lock, locks.RLock)):
            semaphore = lock._semlock
            if semaphore._is_zero() and not semaphore._is_mine():
                ctypes.CDLL(None).sem_post(ctypes.c_void_p(semaphore.handle))
