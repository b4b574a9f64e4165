"""The predictor's own fork, which runs samples while libmds notes what they read; see rehearsal/rehearsal.h.

A miss may crash a library or leave it broken, so this fork is thrown away, and made anew.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import mmap
import multiprocessing
import os
import pickle
import signal
import struct
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from .._libmds import library
from . import sandbox
from .task import Task
from .trace import GUESS, Access, Site, Trace

EXACT, GUESSING, WAITING, EMPTY, ZEROS = range(1, 6)  # modes
_ACCESS, _OTHER_THREAD = "QQPQQqQ", -(1 << 40)
_MAX_STOPS = 16  # of one rehearsal, whose dataset catches everything and tries another sample
_ROUND_SECONDS, _DEADLINE_SECONDS = 0.03, 20
_ADVICE_BYTES = 128 << 10  # the kernel cuts longer advice short
_LOG_SIZE = 64 << 20

_stops = 0
_given: list[str] = []  # to programs
_open = functools.lru_cache(maxsize=256)(io.FileIO)


class Request(NamedTuple):
    sample: tuple[Any, int, int]  # what the task's `load` takes
    arrived: Sequence[Access] = ()  # which this and later rehearsals may read
    mode: int = EXACT
    last: Site | None = None  # to stop at


def _stop(_number: int, frame: FrameType | None) -> None:
    """The signal may be handled only after the sample has ended by itself."""
    global _stops
    while frame and frame.f_code is not _run.__code__:
        frame = frame.f_back
    if frame:
        _stops += 1
        if _stops > _MAX_STOPS:
            os._exit(0)
        raise sandbox.Stop


def _run(load: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    load(*arguments)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """A program such as ffmpeg can't run here, but is taken to read the files that it would be given."""
    if event == "subprocess.Popen" and isinstance(arguments[1], (list, tuple)):
        for argument in filter(os.path.isfile, arguments[1][1:]):
            with contextlib.suppress(OSError):
                os.getxattr(argument, "user.mdsfs.node")
                _given.append(os.fsdecode(argument))


def _end() -> tuple[bytes, bool]:
    """The accesses, and whether the sample was cut short. In a parent, of its child's last rehearsal."""
    first, count = ctypes.c_void_p(), ctypes.c_size_t()
    is_cut_short = library().mds_rehearsal_end(ctypes.byref(first), ctypes.byref(count))
    return ctypes.string_at(first, count.value * 8 * len(_ACCESS)), is_cut_short


def _rehearse(load: Callable[..., object], arguments: Any, *how: int) -> tuple[bytes, bool, str, list[str]]:
    global _stops, _given
    _stops, _given, error = 0, [], ""
    library().mds_rehearsal_begin(*how)
    try:
        _run(load, arguments)
    except sandbox.Stop:
        pass
    except BaseException as raised:
        *_, (frame, line) = traceback.walk_tb(raised.__traceback__)
        error = f"{type(raised).__name__} at {frame.f_code.co_filename}, line {line}: {str(raised)[:200]}"
    return (*_end(), error, _given)


def _warm(path: str, offset: int, end: int) -> None:
    """Brings a range into the kernel's page cache. A fault there would read all around it too."""
    with contextlib.suppress(OSError):
        for start in range(offset, end, _ADVICE_BYTES):
            size = min(_ADVICE_BYTES, end - start)
            os.posix_fadvise(_open(path).fileno(), start, size, os.POSIX_FADV_WILLNEED)


def _serve(task: Task, parent: Any, log: mmap.mmap) -> None:
    """The `log` holds the number of traces in a round, and those. So they outlive a crash, and wake nobody."""
    signal.alarm(_DEADLINE_SECONDS)
    task.after_fork()
    signal.signal(signal.SIGURG, _stop)
    sys.addaudithook(_audit)
    _rehearse(task.start_worker, (), WAITING, 0, 0)
    while True:
        signal.alarm(0)
        ranges, requests = pickle.loads(parent.recv_bytes())
        signal.alarm(_DEADLINE_SECONDS)
        for each in ranges:
            _warm(*each)
        until = time.monotonic() + _ROUND_SECONDS
        log.seek(1)
        for request in requests:
            _, is_cut_short, _, _ = result = _rehearse(task.load, *request)
            log.write(pickle.dumps(result))
            log[0] += 1
            # A whole trace may show that the others needn't be whole.
            if not is_cut_short or time.monotonic() > until:
                break
        if requests:
            parent.send_bytes(b"")


def _trace(records: bytes, is_cut_short: bool, error: str, given: list[str]) -> Trace:
    """What is raised once a sample has been cut short is of our own making."""
    accesses = []
    visits: dict[tuple[int, int], int] = {}
    for key, size, path, offset, end, depth, outcome in struct.iter_unpack(_ACCESS, records):
        strand = key if depth <= _OTHER_THREAD else 0
        visits[depth, strand] = visit = visits.get((depth, strand), 0) + 1
        path = os.fsdecode(ctypes.string_at(path))
        accesses.append(Access(path, key, size, offset, end, outcome, (depth, visit), strand))
    for path, info in zip(given, map(os.stat, given)):
        accesses.append(Access(path, info.st_ino, info.st_size, 0, info.st_size))
    return Trace(accesses) if is_cut_short else Trace(accesses, True, error)


class Rehearser:
    def __init__(self, task: Task, on_start: Callable[[int], None]) -> None:
        self.pid = self.restarts = 0
        self._task, self._on_start = task, on_start
        self._log = mmap.mmap(-1, _LOG_SIZE)
        self._is_fresh = True
        self._own_errors = {""}  # that a sample raises whatever came before, by their kind and line

    def warm(self, ranges: list[Access]) -> None:
        """They must have arrived. Doesn't wait."""
        self._send([(each.path, each.offset, each.end) for each in ranges], [])

    def rehearse(self, requests: list[Request]) -> list[Trace]:
        """Traces for the first of these, and at least one."""
        for each in (each for request in requests for each in request.arrived):
            library().mds_rehearsal_allow(each.key, each.offset, each.end - each.offset)
        self._log[0] = 0
        self._send([], [(each.sample, each.mode, *(each.last or (0, 0))) for each in requests])
        was_fresh, self._is_fresh = self._is_fresh, False
        traces = self._receive()[: len(requests)]
        kind = traces[-1].error.partition(": ")[0]
        if kind in self._own_errors:
            return traces
        if any(access.outcome == GUESS for access in traces[-1].accesses):
            self.restart()
            return [*traces[:-1], traces[-1]._replace(is_whole=False)]
        if len(traces) > 1 or not was_fresh:  # an earlier rehearsal may be to blame
            self.restart()
            return traces[:-1] or self.rehearse(requests)
        self._own_errors.add(kind)
        return traces

    def restart(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid, self.restarts = 0, self.restarts + 1

    def _receive(self) -> list[Trace]:
        crashed = []
        try:
            self._child.recv_bytes()
        except (EOFError, OSError):
            self.restart()
            crashed = [_trace(*_end(), "a crash", [])]
        self._log.seek(1)
        return [_trace(*pickle.load(self._log)) for _ in range(self._log[0])] + crashed

    def _send(self, *message: list[Any]) -> None:
        if not self.pid:
            self._child, parent = multiprocessing.Pipe()
            self.pid, self._is_fresh = sandbox.fork([]), True
            if not self.pid:
                try:
                    _serve(self._task, parent, self._log)
                finally:
                    os._exit(0)
            parent.close()
            self._on_start(self.pid)
        with contextlib.suppress(OSError):  # the next reply shows that
            self._child.send_bytes(pickle.dumps(message))
