"""The predictor as the training process sees it, and the memory that the two share.

The memory holds a log of the predictor's messages, a ring with a fingerprint of each predicted batch, and six
counters. Each word has one writer, and neither side ever waits for a lock. It takes no descriptor, so there is
none for loader workers to inherit.
"""

from __future__ import annotations

import ctypes
import mmap
import pickle
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

from .._libmds import library
from . import sandbox

RING = 1 << 20
DRAWN, PREDICTED, IS_READY, IS_IDLE, ENDING, LOGGED = range(RING, RING + 6)  # places among the words
_LOG_SIZE = 4 << 20
_POLL_SECONDS = 0.001
# How long a pass's first batch may be held back. Ranges take a few round trips to learn, where a batch that
# didn't wait would take some for each sample.
PATIENCE_SECONDS = 1.0


class _Budget:
    """One for the process, because some scripts make a new loader or iterator at every step."""

    share, savings = 0.05, 10.0  # of the time, and the seconds over which that can be saved up
    _next = 0.0

    def allows(self) -> bool:
        return time.monotonic() >= self._next

    def spend(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() - self.savings) + seconds / self.share


# A loader is looked at for a mount only once, so another's slow fork mustn't prevent that.
fork_budget, look_budget = _Budget(), _Budget()


def fingerprint(batch: Any) -> int:
    """Tells a wrong prediction from a right one, in the same short time for any batch size."""
    if isinstance(batch, (list, tuple)) and batch:
        return hash((fingerprint(batch[0]), fingerprint(batch[-1]), len(batch)))
    if hasattr(batch, "tolist"):
        return fingerprint(batch.tolist())
    return hash(batch) if isinstance(batch, (int, str, bytes)) else 0


def _end(pids: list[int], even_if_alive: bool) -> None:
    began = time.monotonic()
    if any(sandbox.FUNCTION(("mds_sandbox_end", library()))(pid, even_if_alive) for pid in pids):
        pids.clear()
        fork_budget.spend(time.monotonic() - began)


class Channel:
    """Batches are numbered from 0, which is the first of the predictor's task."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LOG_SIZE + 8 * (LOGGED + 1))
        self.words = memoryview(self._memory)[_LOG_SIZE:].cast("q")
        self.words[ENDING] = -1
        self._pids: list[int] = []
        # When this thread ends, the kernel would kill the predictor, and raise SIGCHLD. Its locals go first.
        self._local = threading.local()
        self.stop = weakref.finalize(vars(self._local).setdefault("alive", set()), _end, self._pids, True)

    def fork(self, is_patient: bool) -> bool:
        """True in the predictor. Its parent goes on once the first batch is provided for, or it has ended."""
        until, began = time.monotonic() + is_patient * PATIENCE_SECONDS, time.thread_time()
        shared = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        if not sandbox.fork(self._pids, shared, shared + _LOG_SIZE + 8 * ENDING):
            return True
        fork_budget.spend(time.thread_time() - began)
        while not self.words[IS_READY] and self.is_running() and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
            # While the predictor waits for the source, so would the loop.
            fork_budget.spend(0 if self.words[IS_IDLE] else _POLL_SECONDS)
        return False

    def is_running(self) -> bool:
        """Also ends one that has retired, or has been killed."""
        _end(self._pids, self.words[ENDING] >= 0)
        return bool(self._pids)

    def send(self, kind: str, content: Any) -> None:
        """`Watch` knows the kinds."""
        record = pickle.dumps((kind, content))
        if self._memory.tell() + len(record) <= _LOG_SIZE:
            self.words[LOGGED] += self._memory.write(record)

    def messages(self) -> Iterator[tuple[str, Any]]:
        while self._memory.tell() < self.words[LOGGED]:
            yield pickle.load(self._memory)
