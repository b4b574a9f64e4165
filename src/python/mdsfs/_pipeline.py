"""The threads behind mdsfs.DataLoader: indices -> workers -> samples -> collator -> batches.

Nothing here refers to the iterator, so dropping that ends them.
"""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import math
import threading
import weakref
from time import perf_counter
from typing import Any, Callable

import torch

from ._dataset import decode, read, transformed
from ._publish import innermost
from ._queue import Closed, Queue, QueueCounts

_FOLDERS = {
    ("mdsfs._dataset", "ImageFolder.__getitem__"),
    ("torchvision.datasets.folder", "DatasetFolder.__getitem__"),
}
_PIL_LOADERS = {
    ("mdsfs._dataset", "default_loader"),
    ("torchvision.datasets.folder", "default_loader"),
    ("torchvision.datasets.folder", "pil_loader"),
}
STAGES = "read", "decode", "transform", "other", "collate"
_running: weakref.WeakSet[Pipeline] = weakref.WeakSet()


@dataclasses.dataclass
class ThreadCounts:
    samples: int = 0
    busy_seconds: float = 0
    idle_seconds: float = 0
    stages: dict[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))


class Counts:
    def __init__(self, workers: int) -> None:
        self.workers = [ThreadCounts() for _ in range(workers)]
        self.collator = ThreadCounts()
        self.queues = {name: QueueCounts() for name in ("indices", "samples", "batches")}


class Failure:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def take(self) -> BaseException:
        """Once raised, the error refers to the iterator. A thread that still held it would never end."""
        error = self._error
        del self._error
        if not isinstance(error, StopIteration):
            return error
        wrapped = RuntimeError("the dataset raised StopIteration")  # which would end the epoch, in silence
        wrapped.__cause__ = error
        return wrapped


def _name(function: Any) -> tuple[str, str]:
    return getattr(function, "__module__", ""), getattr(function, "__qualname__", "")


def _load(dataset: Any, index: Any, stages: dict[str, float]) -> Any:
    """dataset[index], step by step where the steps are known."""
    start = perf_counter()
    folder, index = innermost(dataset, index)
    if _name(type(folder).__getitem__) not in _FOLDERS or _name(folder.loader) not in _PIL_LOADERS:
        sample = folder[index]
        stages["other"] += perf_counter() - start
        return sample
    path, target = folder.samples[index]
    data = read(path)
    was_read = perf_counter()
    image = decode(data, path)
    was_decoded = perf_counter()
    sample = transformed(folder, image, target)
    stages["read"] += was_read - start
    stages["decode"] += was_decoded - was_read
    stages["transform"] += perf_counter() - was_decoded
    return sample


@atexit.register
def _end_all() -> None:
    """A thread that is inside PyTorch when the interpreter ends would abort the process."""
    for pipeline in list(_running):
        pipeline.close(wait=True, patience=5)


class Pipeline:
    def __init__(
        self,
        dataset: Any,
        collate: Callable[[list[Any]], Any],
        initialise: Callable[[int], None] | None,
        ready_batches: int,
        counts: Counts,
    ) -> None:
        self._dataset, self._collate, self._initialise = dataset, collate, initialise
        workers = len(counts.workers)
        self._indices = Queue(math.inf, counts.queues["indices"])  # bounded by what the iterator submits
        self._samples = Queue(4 * workers + 16, counts.queues["samples"])
        self.batches = Queue(ready_batches, counts.queues["batches"])
        self._started = threading.Barrier(workers + 2)
        jobs = [(self._work, number, each) for number, each in enumerate(counts.workers)]
        self._threads = [
            threading.Thread(target=self._run, args=job, name="mdsfs loader", daemon=True)
            for job in [*jobs, (self._gather, 0, counts.collator)]
        ]
        _running.add(self)
        own_threads = torch.get_num_threads()
        for thread in self._threads:
            thread.start()
        self._started.wait()
        torch.set_num_threads(own_threads)

    def submit(self, batch: int, indices: list[Any]) -> None:
        """Batches are numbered from 0, and come out in that order."""
        # An empty batch takes the same way, since only this queue can't keep the training loop waiting.
        size = len(indices)
        self._indices.put(*((batch, size, place, index) for place, index in enumerate(indices or [None])))

    def close(self, wait: bool, patience: float | None = None) -> None:
        for queue in self._indices, self._samples, self.batches:
            queue.close()
        for thread in self._threads if wait else ():
            thread.join(patience)

    def _run(self, job: Callable[[int, ThreadCounts], None], number: int, counts: ThreadCounts) -> None:
        # As in PyTorch's own workers. The setting is each thread's, once get_num_threads has given it one.
        torch.get_num_threads()
        torch.set_num_threads(1)
        self._started.wait()
        start, before = perf_counter(), counts.busy_seconds + counts.idle_seconds
        with contextlib.suppress(Closed):
            job(number, counts)
        counts.idle_seconds = before + perf_counter() - start - counts.busy_seconds

    def _work(self, number: int, counts: ThreadCounts) -> None:
        initialise, idle_since = self._initialise, perf_counter()
        while True:
            batch, size, place, index = self._indices.get()
            start = perf_counter()
            counts.idle_seconds += start - idle_since
            try:
                if initialise:
                    initialise(number)
                    initialise = None
                sample = _load(self._dataset, index, counts.stages) if size else None
            except BaseException as error:
                sample = Failure(error)
            idle_since = perf_counter()
            counts.busy_seconds += idle_since - start
            counts.samples += bool(size)
            self._samples.put((batch, size, place, sample))

    def _gather(self, _: int, counts: ThreadCounts) -> None:
        parts: dict[int, dict[int, Any]] = {}
        sizes: dict[int, int] = {}
        due = 0
        while True:
            batch, size, place, sample = self._samples.get()
            sizes[batch] = size
            parts.setdefault(batch, {})[place] = sample
            while due in sizes and len(parts[due]) >= sizes[due]:
                samples = parts.pop(due)
                self.batches.put(
                    self._make_batch([samples[place] for place in range(sizes.pop(due))], counts)
                )
                due += 1

    def _make_batch(self, samples: list[Any], counts: ThreadCounts) -> Any:
        start = perf_counter()
        try:
            return next((sample for sample in samples if isinstance(sample, Failure)), None) or self._collate(
                samples
            )
        except BaseException as error:
            return Failure(error)
        finally:
            counts.stages["collate"] += perf_counter() - start
