"""What the predictor publishes in each mount: a schedule of files, and one of ranges.

The mount follows the first by the opens, so it needs no predictor once it is written. The second says how far its
entries have arrived, so it also takes any file that a rehearsal waits for.
"""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from .. import _publish
from .._libmds import Folder, RangeSchedule
from .trace import SMALL_FILE, Access

RANGES = ":ranges"  # ends such a schedule's name
_WINDOW_UNTIL_TOLD = 16 << 20


class Ranges:
    """One mount's. Entries are in the order in which they were learned, which is only roughly that of the batches."""

    def __init__(self, schedule: RangeSchedule) -> None:
        self.schedule = schedule
        self.length = self.arrived = self.bytes = 0  # entries, and the bytes in those that are yet to be read
        self.coming: deque[tuple[int, Access | None]] = deque()  # with its batch; None if not awaited
        self._unread: deque[tuple[int, int]] = deque()  # each entry's batch and length
        self._unsent: list[tuple[int, int, int]] = []
        self._epoch = -1

    def add(self, batch: int, epoch: int, file: int, wanted: Access, is_awaited: bool) -> None:
        """One that isn't awaited has been here before."""
        if epoch > self._epoch:
            self._flush()
            self._epoch = epoch
            self.schedule.begin_epoch(epoch)
            self._note(batch, 0, None)
        self._unsent.append((wanted.offset, wanted.end - wanted.offset, file))
        self._note(batch, wanted.end - wanted.offset, wanted if is_awaited else None)

    def _flush(self) -> None:
        if self._unsent:
            self.schedule.append_ranges(self._unsent)
            self.schedule.publish()
            self._unsent.clear()

    def follow(self, batches: int) -> list[Access]:
        """Publishes, now that the readers are done with this many. Returns the large files' ranges that are new here."""
        self._flush()
        while self._unread and self._unread[0][0] < batches:
            self.bytes -= self._unread.popleft()[1]
        read, before = self.length - len(self._unread), self.arrived
        self.schedule.consume(read)
        self.arrived = max(min(self.schedule.arrived, self.length), read, before)
        come = [self.coming.popleft()[1] for _ in range(self.arrived - before)]
        return [each for each in come[max(read - before, 0) :] if each and each.size > SMALL_FILE]

    def space(self) -> int:
        """How many more bytes the mount would fetch."""
        return (self.schedule.window or _WINDOW_UNTIL_TOLD) - self.bytes

    def _note(self, batch: int, length: int, awaited: Access | None) -> None:
        self.length += 1
        self.bytes += length
        self._unread.append((batch, length))
        self.coming.append((batch, awaited))


class Schedules(_publish.Schedules):
    def __init__(self, on_new_mount: Callable[[Folder], None], *publisher: Any) -> None:
        super().__init__(*publisher)
        self.ranges: dict[Folder, Ranges] = {}
        self.locate = functools.lru_cache(maxsize=4096)(self._mounts.locate)
        self._on_new_mount, self._rehearser = on_new_mount, 0

    def set_rehearser(self, pid: int) -> None:
        self._rehearser = pid
        for ranges in self.ranges.values():
            ranges.schedule.set_rehearser(pid)

    def add_range(self, batch: int, epoch: int, wanted: Access, is_awaited: bool) -> Ranges | None:
        if not (located := self.locate(wanted.path)):
            return None
        root, file = located
        if root not in self.ranges:
            schedule = self._create(RangeSchedule, root, self._name + RANGES, f"{self._origin}, as rehearsed")
            self.ranges[root] = Ranges(schedule)
            self.set_rehearser(self._rehearser)
        self.ranges[root].add(batch, epoch, file, wanted, is_awaited)
        return self.ranges[root]

    def finish(self) -> None:
        for schedule in self.schedules.values():
            schedule.finish()
        _publish.withdraw(self._mounts.roots, self._rank, self._name + RANGES, os.getpid())

    def _create(self, kind: Any, root: Folder, name: str, origin: str) -> Any:
        self._on_new_mount(root)
        return super()._create(kind, root, name, origin)
