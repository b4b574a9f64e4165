"""DistributedSampler's order, published as a schedule, and resumable in mid-epoch."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Sequence, Sized
from types import FrameType
from typing import Any

import torch.utils.data

from ._libmds import sampler_order
from ._publish import Publisher, paths_of
from ._rank import group_rank, launcher_rank

_LOADER_MODULES = ("torch.utils.data.dataloader", "mdsfs._loader")


def _drawing_loader(sampler: object) -> tuple[dict[str, Any], int] | None:
    """If a loader's iterator is drawing from `sampler` now: its attributes, and its batch size (0 if unknown).

    A loader draws several batches ahead of the training loop, and tells its sampler nothing. Resuming from the
    number drawn would skip those.
    """
    found = None
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_next_index":
        frame = frame.f_back
    while frame and frame.f_code.co_name == "_next_index":
        iterator = frame.f_locals.get("self")
        if type(iterator).__module__ in _LOADER_MODULES:
            batches = vars(iterator)["_index_sampler"]
            if batches is sampler:
                return vars(iterator), 1
            if getattr(batches, "sampler", None) is sampler and getattr(batches, "batch_size", None):
                return vars(iterator), batches.batch_size
            found = vars(iterator), 0
        frame = frame.f_back
    return found


class Sampler(torch.utils.data.DistributedSampler):
    """Stands in for DistributedSampler. Until there is a process group, it takes its rank from the environment."""

    _settled = True  # for those that an earlier release pickled

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self._given = rank, num_replicas
        found = group_rank() or launcher_rank()
        self._settled = None not in self._given or group_rank() is not None
        rank = found[0] if rank is None else rank
        num_replicas = found[1] if num_replicas is None else num_replicas
        if rank is None or num_replicas is None:
            raise RuntimeError(
                "this job has several ranks, and the environment doesn't say which of how many this is; call "
                "torch.distributed.init_process_group first, or pass num_replicas and rank"
            )
        super().__init__(dataset, num_replicas, rank, shuffle, seed, drop_last)
        self.epoch = 0
        self._start = 0  # of the next pass
        self._pass_start = self._drawn = 0
        self._loader: tuple[dict[str, Any], int] | None = None
        self._publisher = Publisher(f"mdsfs.Sampler, seed {seed}", self.rank, self.num_replicas)
        self._announced: tuple[int, int] | None = None  # the epoch and start that the schedule is at
        self._passes = 0  # since then

    def _follow_group(self) -> None:
        """Lightning's first process makes its loaders before anything says that there will be others."""
        if self._settled or not group_rank():
            return
        settled = Sampler(
            self.dataset, self._given[1], self._given[0], self.shuffle, self.seed, self.drop_last
        )
        self._settled = True
        if (settled.rank, settled.num_replicas) != (self.rank, self.num_replicas):
            for name in "rank", "num_replicas", "num_samples", "total_size", "_publisher", "_announced":
                setattr(self, name, getattr(settled, name))

    def __len__(self) -> int:
        self._follow_group()
        return int(self.num_samples)

    def __getstate__(self) -> dict[str, Any]:
        self._follow_group()
        return {**vars(self), "_loader": None, "_announced": None}

    @property
    def publishes_schedule(self) -> bool:
        """For the hook, which would otherwise publish the same order again."""
        self._announce()
        return self._publisher.has_published

    def _order(self, epoch: int) -> Sequence[int]:
        self._follow_group()
        return sampler_order(
            len(self.dataset),
            rank=self.rank,
            world_size=self.num_replicas,
            seed=self.seed,
            epoch=epoch,
            shuffle=self.shuffle,
            drop_last=self.drop_last,
        )

    def _announce(self) -> None:
        """Keeps the schedule one epoch ahead, so that fetching runs on across the boundary."""
        self._follow_group()
        wanted = self.epoch, self._start
        if self._announced == wanted and not self._passes:
            return
        foreseen = self._announced is not None and wanted == (self._announced[0] + 1, 0) and self._passes == 1
        epochs = [*([] if foreseen else [wanted]), (self.epoch + 1, 0)]
        worked = all(
            self._publisher.try_epoch(
                epoch, paths_of(self.dataset, self._order(epoch)[start:]), (epoch, start) == wanted
            )
            for epoch, start in epochs
        )
        self._announced, self._passes = wanted if worked else None, 0

    def set_epoch(self, epoch: int) -> None:
        """A position from load_state_dict is kept only if this is its epoch."""
        if epoch != self.epoch:
            self._start = 0
        self.epoch = epoch
        self._pass_start, self._drawn, self._loader = self._start, 0, None
        self._announce()

    def __iter__(self) -> Iterator[int]:
        self._announce()
        self._passes += 1
        self._pass_start, self._start, self._drawn = self._start, 0, 0
        self._loader = _drawing_loader(self)
        for index in self._order(self.epoch)[self._pass_start :]:
            self._drawn += 1
            yield index

    def for_worker(
        self, worker: int | None = None, workers: int | None = None, batch_size: int = 1
    ) -> list[int]:
        """One worker's part of this rank's epoch: every `workers`-th batch. Each computes its own, with no lock.

        In a DataLoader's worker, as for an IterableDataset, the first two default to that worker's.
        """
        info = torch.utils.data.get_worker_info()
        worker = (info.id if info else 0) if worker is None else worker
        workers = (info.num_workers if info else 1) if workers is None else workers
        if not 0 <= worker < workers or batch_size < 1:
            raise ValueError(f"worker must be from 0 to {workers - 1}, and batch_size at least 1")
        order = self._order(self.epoch)[self._start :]
        starts = range(worker * batch_size, len(order), workers * batch_size)
        return [index for start in starts for index in order[start : start + batch_size]]

    def _shape(self) -> dict[str, int]:
        self._follow_group()
        return {
            "dataset_length": len(self.dataset),
            "num_replicas": self.num_replicas,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
        }

    def state_dict(self) -> dict[str, int]:
        """The epoch, and how many of its samples the training loop has been given. Any rank may load it."""
        given = self._drawn
        if self._loader:
            attributes, batch_size = self._loader
            if not batch_size:
                warnings.warn(
                    "mdsfs: can't tell the position behind a custom sampler or batch sampler, so resuming "
                    "from this state will repeat the pass; give the loader this sampler, or a BatchSampler of it",
                    stacklevel=2,
                )
            given = min(given, attributes["_num_yielded"] * batch_size)
        return {"version": 1, "epoch": self.epoch, "position": self._pass_start + given, **self._shape()}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """The next pass goes on from where `state` was taken."""
        for name, value in {"version": 1, **self._shape()}.items():
            if state.get(name) != value:
                raise ValueError(
                    f"the state has {name}={state.get(name)}, and this sampler {name}={value}, so its position "
                    "means nothing here; use set_epoch to start that epoch again"
                )
        self.epoch, self._start = state["epoch"], state["position"]
        self.set_epoch(self.epoch)
