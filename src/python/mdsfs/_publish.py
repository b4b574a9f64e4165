"""Telling mounts in which order their files will be read."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from ._libmds import Folder, Schedule
from ._mounts import Mounts
from ._rank import own_rank

# The mount starts fetching after the first of these, while the rest are looked up.
_CHUNK = 4096
_numbers = itertools.count()


def innermost(dataset: Any, index: Any) -> tuple[Any, Any]:
    """Looks through torch's Subset and ConcatDataset, but not subclasses that load in their own way."""
    while True:
        method = type(dataset).__getitem__
        is_torchs = getattr(method, "__module__", "") == "torch.utils.data.dataset"
        getitem = method.__qualname__ if is_torchs else ""
        if getitem == "Subset.__getitem__" and not isinstance(index, list):
            dataset, index = dataset.dataset, dataset.indices[index]
        elif getitem == "ConcatDataset.__getitem__" and index >= 0:
            part = bisect.bisect_right(dataset.cumulative_sizes, index)
            dataset, index = (
                dataset.datasets[part],
                index - (dataset.cumulative_sizes[part - 1] if part else 0),
            )
        else:
            return dataset, index


def paths_of(dataset: Any, indices: Iterable[Any]) -> Iterator[str]:
    """The files of those samples that are listed as an ImageFolder lists them."""
    if not hasattr(type(dataset), "__getitem__"):
        return
    for index in indices:
        try:
            part, inner = innermost(dataset, index)
            sample = part.samples[inner]
            path = os.fspath(sample if isinstance(sample, (str, os.PathLike)) else sample[0])
        except (AttributeError, LookupError, TypeError):
            continue
        if isinstance(path, str):  # bytes are more likely the sample itself
            yield path


def _withdraw(mounts: Mounts, rank: int, name: str, pid: int) -> None:
    if os.getpid() == pid:
        for root in mounts.roots.values():
            with contextlib.suppress(OSError):
                root.withdraw(rank, name)


class Publisher:
    """One schedule in each mount that its paths are in. Only the process that made it publishes.

    One with no `name` withdraws when it goes, or a new loader for each epoch would use up the mount's schedules.
    """

    def __init__(self, origin: str, rank: int, world_size: int, name: str | None = None) -> None:
        self._pid = os.getpid()
        self._name = name or f"python:{self._pid}:{next(_numbers)}"
        self._origin, self._rank, self._world_size = origin, rank, world_size
        self._mounts = Mounts()
        self._schedules: dict[Folder, Schedule] = {}
        self._lock = threading.Lock()
        if name is None:
            weakref.finalize(self, _withdraw, self._mounts, rank, self._name, self._pid).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of_publisher, (self._origin, self._rank, self._world_size, self._pid)

    @property
    def has_published(self) -> bool:
        return bool(self._schedules)

    def add_epoch(self, epoch: int, paths: Iterable[str], replace: bool) -> int:
        """Returns how many of the paths were in a mount."""
        if os.getpid() != self._pid:
            return 0
        with self._lock:
            if replace:
                self._schedules.clear()
            begun: set[Folder] = set()
            count, rest = 0, iter(paths)
            while chunk := list(itertools.islice(rest, _CHUNK)):
                found: dict[Folder, list[int]] = {}
                for root, file in filter(None, map(self._mounts.locate, chunk)):
                    found.setdefault(root, []).append(file)
                for root, files in found.items():
                    self._append(root, None if root in begun else epoch, files)
                    begun.add(root)
                    count += len(files)
            return count

    def try_epoch(self, epoch: int, paths: Iterable[str], replace: bool) -> bool:
        """The same, but a schedule is only a hint, so a failure is no reason to stop training."""
        try:
            self.add_epoch(epoch, paths, replace)
        except OSError as error:
            warnings.warn(f"mdsfs: this epoch won't be fetched ahead: {error}", stacklevel=2)
            return False
        return True

    def _append(self, root: Folder, epoch: int | None, files: list[int]) -> None:
        if root not in self._schedules:
            self._schedules[root] = Schedule(
                root, self._name, self._origin, self._rank, self._world_size, self._pid
            )
        schedule = self._schedules[root]
        if epoch is not None:
            schedule.begin_epoch(epoch)
        schedule.append(files)
        schedule.publish()


def _copy_of_publisher(origin: str, rank: int, world_size: int, pid: int) -> Publisher:
    publisher = Publisher(origin, rank, world_size)
    # A spawned loader worker leaves publishing to its parent.
    if pid == os.getppid():
        publisher._pid = pid
    return publisher


def publish(
    paths: Iterable[str | os.PathLike[str]],
    *,
    epoch: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    name: str = "publish",
) -> int:
    """Announces that this process, or its workers, will open `paths` in this order.

    It replaces the last order of the same rank and `name`. Paths that are in no mount are passed over, so the
    same script runs on local files. Returns how many were in one.
    """
    if isinstance(paths, (str, bytes, os.PathLike)):
        raise TypeError("mdsfs.publish takes a list of paths, not one path")
    rank = own_rank()[0] if rank is None else rank
    world_size = max(own_rank()[1], rank + 1) if world_size is None else world_size
    publisher = Publisher("mdsfs.publish", rank, world_size, f"python:{os.getpid()}:{name}")
    return publisher.add_epoch(epoch, map(os.fsdecode, paths), replace=True)
