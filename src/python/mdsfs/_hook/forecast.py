"""A forked child that runs a sampler ahead, and the memory that it shares with the training process.

The memory holds six counters, a ring with a fingerprint of each predicted batch, and a log of the child's
news. Each word has one writer, and neither side ever waits for a lock. It takes no descriptor, so there is
none for loader workers to inherit.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import operator
import os
import pickle
import random
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

RING = 1 << 20
DRAWN, PREDICTED, PUBLISHED, HAS_RANGES, IS_IDLE, _LOGGED = range(RING, RING + 6)  # places among the words
_LOG_START = (RING + 6) * 8
_LOG_SIZE = 4 << 20
_POLL_SECONDS = 0.001
# How long a pass's first batch is held back for its schedule, without which its files are fetched one by one.
PATIENCE_SECONDS = 0.1
# Ranges take a few round trips to learn, where a batch that didn't wait would take some for each sample.
_RANGES_PATIENCE = 10  # times as long

_unreaped: list[int] = []


class News(NamedTuple):
    """Something that the child found out."""

    mount_point: str = ""  # the dataset reads from this mount
    method: str = ""  # what was learned, and how
    companions: tuple[int, list[Any]] | None = None  # by a dataset's id, for later children
    has_ranges: bool = False  # so later children needn't try the dataset out
    is_spoiled: bool = False  # by that trying; another child should take over
    failure: str = ""
    lasting: bool = False  # another child would fail in the same way


class _ForkBudget:
    """One for the process, because some scripts make a new loader or iterator at every step."""

    share = 0.05  # of the time
    savings = 10.0  # seconds over which that can be saved up
    _next = 0.0

    def allows(self) -> bool:
        return time.monotonic() >= self._next

    def spend(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() - self.savings) + seconds / self.share


fork_budget = _ForkBudget()


def _key(index: Any) -> int:
    try:
        return operator.index(index)
    except TypeError:
        if isinstance(index, (tuple, list)):
            return hash(tuple(map(_key, index)))
        return hash(index) if isinstance(index, (str, bytes)) else 0


def fingerprint(batch: Any) -> int:
    """Tells a wrong prediction from a right one, in the same short time for any batch size."""
    if type(batch) is list and batch:
        first, last = batch[0], batch[-1]
        if type(first) is not int or type(last) is not int:
            first, last = _key(first), _key(last)
        return hash((first, last, len(batch)))
    return hash(_key(batch.tolist() if hasattr(batch, "tolist") else batch))


def _has_ended(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:  # the script reaped it, or ignores SIGCHLD
        return True


class Forecast:
    """Batches are numbered from 0, which is the one that was drawn just before the fork."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LOG_START + _LOG_SIZE)
        self.words = memoryview(self._memory)[:_LOG_START].cast("q")
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._read = 0
        self._pid = 0

    def start(self, run: Callable[[], None], patience: float) -> None:
        """Calls `run` in a child."""
        if self.fork(patience):
            try:
                run()
            finally:
                os._exit(0)

    def fork(self, patience: float) -> bool:
        """True in the child, where every signal is blocked: the script's handlers must never run there.

        The parent goes on once the child has published its first samples or ended, or after `patience` seconds.
        """
        called = time.monotonic()
        _unreaped[:] = [pid for pid in _unreaped if not _has_ended(pid)]
        began, state = time.thread_time(), random.getstate()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pid = -1
        try:
            self._pid = pid = os.fork()
        finally:
            if pid:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if pid == 0:
            random.setstate(state)  # the module seeds itself anew in a child
            return True
        fork_budget.spend(time.thread_time() - began)
        while not self.words[PUBLISHED] and self.is_running():
            if time.monotonic() - called >= patience * (_RANGES_PATIENCE if self.words[HAS_RANGES] else 1):
                break
            time.sleep(_POLL_SECONDS)
            # While the child waits for the source, so would the loop.
            fork_budget.spend(0 if self.words[IS_IDLE] else _POLL_SECONDS)
        return False

    def is_running(self) -> bool:
        if self._pid and _has_ended(self._pid):
            self._pid = 0
        return self._pid != 0

    def stop(self) -> None:
        """Doesn't wait: a large process takes a while to end."""
        if self.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            _unreaped.append(self._pid)
            self._pid = 0

    def tell(self, news: News) -> None:
        record = pickle.dumps(news)
        start = self.words[_LOGGED]
        end = start + 4 + len(record)
        if end <= _LOG_SIZE:
            self._memory[_LOG_START + start : _LOG_START + end] = len(record).to_bytes(4, "little") + record
            self.words[_LOGGED] = end

    def has_news(self) -> bool:
        return self._read < self.words[_LOGGED]

    def news(self) -> Iterator[News]:
        while self.has_news():
            start = _LOG_START + self._read + 4
            size = int.from_bytes(self._memory[start - 4 : start], "little")
            self._read += 4 + size
            yield pickle.loads(self._memory[start : start + size])
