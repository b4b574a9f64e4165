"""Publishing ranges, for a loader that knows where its samples lie."""

from __future__ import annotations

import bisect
import os
from array import array
from collections.abc import Iterable

from ._libmds import MAX_RANGE, Folder, RangeSchedule
from ._mounts import Mounts
from ._rank import own_rank


class Ranges:
    """What `publish_ranges` published. Its length is how many of the ranges were in a mount."""

    def __init__(self, schedules: list[tuple[RangeSchedule, array[int]]], count: int) -> None:
        """With each schedule comes the place, among all the ranges, of each of its entries."""
        self._schedules, self._count = schedules, count

    def __len__(self) -> int:
        return self._count

    def consume(self, count: int) -> None:
        """Says that the first `count` ranges have been read, so that the mount drops them and fetches more."""
        for schedule, places in self._schedules:
            schedule.consume(1 + bisect.bisect_left(places, count))  # the first entry is the epoch


def publish_ranges(
    ranges: Iterable[tuple[str | os.PathLike[str], int, int]],
    *,
    epoch: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    name: str = "ranges",
) -> Ranges:
    """Announces that this process, or its workers, will read each (path, offset, length) in this order.

    The mount can't tell how far they are, so call `consume` on the result after each batch. The rest is as
    for `publish`.
    """
    rank = own_rank()[0] if rank is None else rank
    world_size = max(own_rank()[1], rank + 1) if world_size is None else world_size
    mounts, count = Mounts(), 0
    found: dict[Folder, tuple[list[tuple[int, int, int]], array[int]]] = {}
    for place, (path, offset, length) in enumerate(ranges):
        if not 0 <= offset < 1 << 63 or not 0 <= length < 1 << 48:
            raise ValueError(f"range {place} of {path} has offset {offset} and length {length}")
        located = mounts.locate(os.fsdecode(path))
        if located and length:
            count += 1
            entries, places = found.setdefault(located[0], ([], array("Q")))
            for start in range(offset, offset + length, MAX_RANGE):
                entries.append((start, min(MAX_RANGE, offset + length - start), located[1]))
                places.append(place)
    schedules = []
    for root, (entries, places) in found.items():
        publisher = f"python:{os.getpid()}:{name}"
        schedule = RangeSchedule(root, publisher, "mdsfs.publish_ranges", rank, world_size, os.getpid())
        schedule.begin_epoch(epoch)
        schedule.append_ranges(entries)
        schedule.finish()
        schedule.publish()
        schedules.append((schedule, places))
    return Ranges(schedules, count)
