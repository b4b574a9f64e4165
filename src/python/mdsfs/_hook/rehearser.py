"""A fork of the copy that rehearses samples. A miss may crash a library or spoil its state, so this one is
thrown away, and forked anew from the copy."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import signal
from collections.abc import Callable
from typing import IO, Any

from . import rehearsal, sandbox
from .rehearsal import Access, Inherited, Mode, Site, Take

_DEADLINE_SECONDS = 20  # for one round, of which at most one take is whole
_ADVICE_BYTES = 128 << 10  # the kernel cuts longer advice short


class _Descriptor(int):
    def __del__(self) -> None:
        os.close(self)


@functools.lru_cache(maxsize=256)
def _descriptor(path: str) -> _Descriptor:
    return _Descriptor(os.open(path, os.O_RDONLY))


def _warm(path: str, offset: int, length: int) -> None:
    """Brings a range into the kernel's page cache. A fault there would read all around it too."""
    with contextlib.suppress(OSError):
        for start in range(offset, offset + length, _ADVICE_BYTES):
            size = min(_ADVICE_BYTES, offset + length - start)
            os.posix_fadvise(_descriptor(path), start, size, os.POSIX_FADV_WILLNEED)


def _serve(dataset: Any, inherited: Inherited, requests: IO[bytes], replies: IO[bytes]) -> None:
    inherited.watch_reads()
    while True:
        ranges, cues = pickle.load(requests)
        for path, offset, length in ranges:
            _warm(path, offset, length)
        takes: list[Take] = []
        signal.alarm(_DEADLINE_SECONDS)
        for index, last in cues:
            takes.append(rehearsal.play(dataset, index, Mode.RANGES, last))
            if takes[-1].error or takes[-1].is_whole:
                break
        signal.alarm(0)
        if takes:
            # Plain tuples pickle several times as fast.
            pickle.dump([([tuple(each) for each in accesses], *rest) for accesses, *rest in takes], replies)
            replies.flush()


class Rehearser:
    def __init__(self, dataset: Any, inherited: Inherited) -> None:
        self.pid = 0
        self.restarts = 0
        self.on_start: Callable[[int], None] = lambda _pid: None
        self._dataset, self._inherited = dataset, inherited
        self._is_fresh = True
        self._singly = 0  # how many more cues to play one at a time, to find the one that crashes

    def warm(self, ranges: list[tuple[str, int, int]]) -> None:
        """Each is a path, an offset and a length, and must have arrived. Doesn't wait."""
        self._send(ranges, [])

    def play(self, cues: list[tuple[Any, Site | None]]) -> list[Take]:
        """Takes for the first of these: each is an index, and the site to stop at.

        A whole take ends the list, since it is slow, and may show that the others needn't be whole.
        """
        takes: list[Take] = []
        if self._singly and cues:
            self._singly, cues = self._singly - 1, cues[:1]
        while cues and not takes:
            self._send([], cues)
            was_fresh, self._is_fresh = self._is_fresh, False
            try:
                plain = pickle.load(self._replies)
            except (EOFError, pickle.UnpicklingError):
                self._restart()
                crashed = rehearsal.crashed_take()
                if len(cues) == 1 and (was_fresh or crashed.missed):
                    return [crashed]
                self._singly, cues = max(self._singly, len(cues) - 1), cues[:1]
                continue
            takes = [Take(list(map(Access._make, accesses)), *rest) for accesses, *rest in plain]
            if takes[-1].error:
                self._restart()
                if len(takes) > 1 or not was_fresh:  # an earlier take may be to blame
                    takes.pop()
        return takes

    def _restart(self) -> None:
        self.stop()
        self.restarts += 1

    def stop(self) -> None:
        if self.pid:
            sandbox.kill(self.pid)
            with contextlib.suppress(OSError):
                self._requests.close()
            self._replies.close()
            os.waitpid(self.pid, 0)
            self.pid = 0

    def _send(self, ranges: list[tuple[str, int, int]], cues: list[tuple[Any, Site | None]]) -> None:
        if not self.pid:
            self._start()
        with contextlib.suppress(BrokenPipeError):  # the next reply shows that
            pickle.dump((ranges, cues), self._requests)
            self._requests.flush()

    def _start(self) -> None:
        rehearsal.watch_opens()
        (requests, to_child), (from_child, replies) = os.pipe(), os.pipe()
        self.pid = sandbox.fork()
        if self.pid == 0:
            try:
                os.close(to_child)
                _serve(self._dataset, self._inherited, os.fdopen(requests, "rb"), os.fdopen(replies, "wb"))
            finally:
                os._exit(0)
        os.close(requests)
        os.close(replies)
        self._requests, self._replies = os.fdopen(to_child, "wb"), os.fdopen(from_child, "rb")
        self._is_fresh = True
        self.on_start(self.pid)
