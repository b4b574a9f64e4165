"""A DataLoader on threads, for machines with little shared memory."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
import weakref
from typing import Any, Callable, Iterator  # Python 3.8 can't subscript collections.abc's

import torch
import torch.utils.data
from torch.utils.data._utils.pin_memory import pin_memory

from ._pipeline import STAGES, Counts, Failure, Pipeline
from ._publish import Publisher, paths_of
from ._rank import own_rank

# Or the dataset's length, if that is more. RandomSampler(num_samples=10**12) is a common way to go on for ever.
_MAX_PUBLISHED = 1 << 20


def _collate(collate_fn: Callable[[Any], Any], batched: bool, gpu: int | None, samples: list[Any]) -> Any:
    batch = collate_fn(samples if batched else samples[0])
    if gpu is None:
        return batch
    torch.cuda.set_device(gpu)
    return pin_memory(batch)


def _is_pytorchs(sampler: object) -> bool:
    """Those don't depend on the training loop, so drawing a whole epoch at once changes nothing."""
    return type(sampler).__module__.startswith("torch.utils.data.")


class _Iterator(Iterator[Any]):
    # _index_sampler, _next_index and _num_yielded are named as in PyTorch's iterator, for mdsfs.Sampler.

    def __init__(self, loader: DataLoader) -> None:
        self._batched, self._timeout = loader.batch_sampler is not None, loader.timeout or None
        self._index_sampler = loader.batch_sampler if self._batched else loader.sampler
        self._indices = iter(self._index_sampler)
        self._num_yielded = self._submitted = 0
        # PyTorch draws a seed here whenever it starts workers. Doing the same gives the same shuffle.
        if not (loader.persistent_workers and loader._passes):
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        if _is_pytorchs(self._index_sampler) and _is_pytorchs(
            getattr(self._index_sampler, "sampler", loader.sampler)
        ):
            self._publish(loader)

        gpu = torch.cuda.current_device() if loader.pin_memory and torch.cuda.is_available() else None
        collate = functools.partial(_collate, loader.collate_fn, self._batched, gpu)
        ready = loader.prefetch_factor or 2
        self._pipeline = Pipeline(loader.dataset, collate, loader.worker_init_fn, ready, loader._counts)
        # Not waiting, since a worker may be deep in a read, and this may run on a worker.
        self._end = weakref.finalize(self, self._pipeline.close, False)
        for _ in range(ready + 2 + loader.num_workers // (loader.batch_size or 1)):
            self._next_index()

    def _publish(self, loader: DataLoader) -> None:
        limit = max(operator.length_hint(loader.dataset), _MAX_PUBLISHED)
        batch_size = getattr(self._index_sampler, "batch_size", 1)
        drawn = list(itertools.islice(self._indices, limit // batch_size + 1))
        self._indices = itertools.chain(drawn, self._indices)
        order = itertools.chain.from_iterable(drawn) if self._batched else drawn
        self._publisher = loader._publisher  # which withdraws when it goes, and we may outlive the loader
        self._publisher.try_epoch(loader._passes, paths_of(loader.dataset, order), replace=True)

    def _next_index(self) -> None:
        for indices in self._indices:
            self._pipeline.submit(self._submitted, list(indices) if self._batched else [indices])
            self._submitted += 1
            return

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __next__(self) -> Any:
        if self._num_yielded == self._submitted or not self._end.alive:
            self.close()
            raise StopIteration
        batch = self._pipeline.batches.get(self._timeout)
        self._num_yielded += 1
        self._next_index()
        if isinstance(batch, Failure):
            raise batch.take()
        return batch

    def close(self) -> None:
        self._end()
        self._pipeline.close(wait=True)


class DataLoader(torch.utils.data.DataLoader):
    """Takes torch.utils.data.DataLoader's arguments. `num_workers` counts threads, and 0 means one.

    The order of samples and batches is PyTorch's. Random transforms share the process's generators, so with
    several workers their draws differ from run to run.
    """

    @functools.wraps(torch.utils.data.DataLoader.__init__, assigned=())
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if isinstance(self.dataset, torch.utils.data.IterableDataset):
            raise TypeError(
                "mdsfs.DataLoader needs a dataset with indices; give an IterableDataset to PyTorch's"
            )
        self._counts = Counts(max(self.num_workers, 1))
        self._publisher = Publisher("mdsfs.DataLoader", *own_rank())
        self._passes = 0

    def check_worker_number_rationality(self) -> None:
        """More threads than cores is reasonable: they cost little, and hide waits."""

    def __iter__(self) -> _Iterator:
        iterator = _Iterator(self)
        self._passes += 1
        return iterator

    def metrics(self) -> dict[str, Any]:
        """Totals since the loader was made: "workers", "queues", and "seconds" in each stage."""
        threads = [*self._counts.workers, self._counts.collator]
        return {
            "workers": [
                {
                    "samples": each.samples,
                    "busy_seconds": each.busy_seconds,
                    "idle_seconds": each.idle_seconds,
                }
                for each in self._counts.workers
            ],
            "queues": {name: dataclasses.asdict(counts) for name, counts in self._counts.queues.items()},
            "seconds": {stage: sum(each.stages[stage] for each in threads) for stage in STAGES},
        }
