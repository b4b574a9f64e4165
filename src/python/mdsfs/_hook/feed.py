"""One mount's schedule of ranges, as the copy keeps it."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from .._libmds import MAX_RANGE, RangeSchedule
from .rehearsal import SMALL_FILE, Access

_WINDOW_UNTIL_TOLD = 16 << 20


class _Coming(NamedTuple):
    batch: float  # that waits for it
    to_warm: tuple[str, int, int] | None


class Feed:
    """Entries are in the order in which they were learned, which is only roughly that of the batches."""

    def __init__(self, schedule: RangeSchedule) -> None:
        self.schedule = schedule
        self.length = 0
        self._epoch = -1
        self._window = _WINDOW_UNTIL_TOLD
        self._unsent: list[tuple[int, int, int]] = []
        self._unconsumed: deque[tuple[int, int]] = deque()  # each entry's batch and length
        self._bytes = 0  # of those
        self._cold: deque[_Coming] = deque()  # the last entries, yet to arrive

    def add(self, batch: int, epoch: int, file: int, wanted: Access, is_awaited: bool) -> None:
        """One that isn't awaited has been here before."""
        if epoch > self._epoch:
            self.flush()
            self._epoch = epoch
            self.schedule.begin_epoch(epoch)
            self._note(batch, 0, _Coming(math.inf, None))
        for start in range(wanted.offset, wanted.end, MAX_RANGE):
            length = min(MAX_RANGE, wanted.end - start)
            self._unsent.append((start, length, file))
            self._note(
                batch,
                length,
                _Coming(
                    batch if is_awaited else math.inf,
                    (wanted.path, start, length) if is_awaited and wanted.size > SMALL_FILE else None,
                ),
            )

    def flush(self) -> None:
        if self._unsent:
            self.schedule.append_ranges(self._unsent)
            self.schedule.publish()
            self._unsent.clear()

    def consume(self, batches: int) -> None:
        """The readers are done with this many."""
        while self._unconsumed and self._unconsumed[0][0] < batches:
            self._bytes -= self._unconsumed.popleft()[1]
        self._window = self.schedule.window or _WINDOW_UNTIL_TOLD
        self.schedule.consume(self.length - len(self._unconsumed))
        for _ in range(len(self._cold) - len(self._unconsumed)):
            self._cold.popleft()

    @property
    def arrived(self) -> int:
        """As of the last `take_arrivals`."""
        return self.length - len(self._cold)

    def has_arrived(self, batch: int) -> bool:
        """What has been added for this batch and those before it."""
        return all(coming.batch > batch for coming in self._cold)

    def take_arrivals(self) -> list[tuple[str, int, int]]:
        """The ranges of large files that have come since the last call."""
        count = max(min(self.schedule.arrived, self.length) - self.arrived, 0)
        return list(filter(None, (self._cold.popleft().to_warm for _ in range(count))))

    def space(self) -> int:
        """How many more bytes the mount would fetch, as of the last `consume`."""
        return self._window - self._bytes

    def _note(self, batch: int, length: int, coming: _Coming) -> None:
        self.length += 1
        self._bytes += length
        self._unconsumed.append((batch, length))
        self._cold.append(coming)
