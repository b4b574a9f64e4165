"""An IterableDataset, seen from the process that iterates over it: a loader's worker, if there are any.

It has no sampler to run ahead, and each worker has an order of its own, so each forks a copy. If the dataset
wraps one with indices, the copy notes those, and goes on as for any loader. If not, see `shards`.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .._libmds import Folder, library
from .._mounts import Mounts
from .._rank import own_rank
from . import predictor, shards
from .announce import Announcement
from .forecast import DRAWN, PATIENCE_SECONDS, Forecast, fork_budget

_MAX_NESTING = 4

# By the dataset's id: the iterators that the training process has made, which forked workers inherit, and
# the passes that this worker has begun, which is more than one if it is persistent.
_iterators: Counter[int] = Counter()
_passes: Counter[int] = Counter()
_numbers = itertools.count()
_on_open: dict[int, Callable[[str], None]] = {}  # by thread
_is_auditing = False


def count_pass(dataset: Any) -> None:
    _iterators[id(dataset)] += 1


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _on_open and event == "open" and threading.get_ident() in _on_open:
        path = shards.opened_path(event, arguments)
        if path:
            _on_open[threading.get_ident()](path)


@contextlib.contextmanager
def _hearing_opens(listener: Callable[[str], None]) -> Iterator[None]:
    global _is_auditing
    if not _is_auditing:
        _is_auditing = True
        sys.addaudithook(_audit)
    _on_open[threading.get_ident()] = listener
    try:
        yield
    finally:
        _on_open.pop(threading.get_ident(), None)


def _find_wrapped(holder: Any, depth: int = 0) -> tuple[Any, str] | None:
    """The IterableDataset that holds a dataset with indices, and that attribute's name."""
    data = sys.modules["torch.utils.data"]
    for name, value in getattr(holder, "__dict__", {}).items():
        if isinstance(value, data.IterableDataset):
            found = _find_wrapped(value, depth + 1) if depth < _MAX_NESTING else None
            if found:
                return found
        elif isinstance(value, data.Dataset):
            return holder, name
    return None


class _Recorder:
    """Stands in for the wrapped dataset, and loads nothing."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.indices: list[Any] = []

    def __getitem__(self, index: Any) -> None:
        # `for sample in dataset` ends on this.
        if type(index) is int and hasattr(self._dataset, "__len__") and index >= len(self._dataset):
            raise IndexError(index)
        self.indices.append(index)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)


def _recorded_batches(fetcher: Any, holder: Any, name: str, size: int) -> Iterator[list[Any]]:
    vars(holder)[name] = recorder = _Recorder(vars(holder)[name])
    items = fetcher.dataset_iter if holder is fetcher.dataset else iter(holder)
    while sum(1 for _ in itertools.islice(items, size)) and recorder.indices:
        batch, recorder.indices = recorder.indices, []
        yield batch


def _end(forecast: Forecast, publisher: predictor.Publisher, mount_points: set[str]) -> None:
    if os.getpid() != publisher.owner:
        return
    forecast.stop()
    mount_points.update(news.mount_point for news in forecast.news() if news.mount_point)
    for mount_point in mount_points:
        with contextlib.suppress(OSError):
            Folder(mount_point).withdraw(publisher.rank, publisher.name)


class Iteration:
    """One pass of one worker."""

    def __init__(self, fetcher: Any) -> None:
        library()
        dataset = fetcher.dataset
        worker = sys.modules["torch.utils.data"].get_worker_info()
        self._workers = worker.num_workers if worker else 1
        _passes[id(dataset)] += 1
        self._epoch = max(_iterators[id(dataset)], _passes[id(dataset)]) - 1
        self._line = Announcement(dataset, type(dataset).__name__)
        self._line.is_made = self._epoch > 0 or bool(worker and worker.id)
        rank, world_size = own_rank()
        name, origin = f"hook:{os.getpid()}:i{next(_numbers)}", f"hook: {type(dataset).__name__}"
        self._publisher = predictor.Publisher(name, origin, rank, max(world_size, rank + 1), os.getpid())
        self._forecast = Forecast()
        self._mount_points: set[str] = set()
        self._shards: shards.Shards | None = None  # in the child
        self._fetched = 0
        self._has_forked = False
        self._mounts = Mounts()
        weakref.finalize(fetcher, _end, self._forecast, self._publisher, self._mount_points)

    def fetch(self, fetcher: Any, size: int, fetch: Callable[[], Any]) -> Any:
        """Returns what `fetch` does, which takes `size` items."""
        self._forecast.words[DRAWN] = self._fetched
        self._fetched += 1
        try:
            return fetch() if self._fetched > 1 else self._fetch_first(fetcher, size, fetch)
        finally:
            self._read_news()

    def _fetch_first(self, fetcher: Any, size: int, fetch: Callable[[], Any]) -> Any:
        if not fork_budget.allows():
            self._line.fail("its passes start too often")
            return fetch()
        wrapped = _find_wrapped(fetcher.dataset)
        if wrapped:
            self._fork_for_indices(fetcher, *wrapped, size)
            return fetch()
        try:
            with _hearing_opens(self._fork_for_shards):
                batch = fetch()
            if self._shards:
                self._shards.run_on(fetch)
            return batch
        except BaseException:
            if self._shards:
                self._shards.run_on(None)
            raise
        finally:
            if predictor.is_child():
                os._exit(0)

    def _fork_for_indices(self, fetcher: Any, holder: Any, name: str, size: int) -> None:
        task = predictor.Task(
            dataset=vars(holder)[name],
            batches=_recorded_batches(fetcher, holder, name, size),
            is_batched=True,
            in_flight=1,
            share=self._workers,
            loader=None,
            batches_before=0,
            epoch=self._epoch,
            companions={},
            publisher=self._publisher,
        )
        self._has_forked = True
        with contextlib.suppress(OSError):
            self._forecast.start(lambda: predictor.run(task, self._forecast), PATIENCE_SECONDS)

    def _fork_for_shards(self, path: str) -> None:
        """Only now, inside the first open, has a shuffle that is seeded from the clock got its seed."""
        try:
            if not shards.is_shard(self._mounts, path):
                return
            del _on_open[threading.get_ident()]
            self._has_forked = True
            if not self._forecast.fork(PATIENCE_SECONDS):
                return
        except (OSError, ValueError):
            return
        try:
            self._shards = shards.Shards(self._publisher, self._epoch, self._forecast, path)
        except BaseException:
            os._exit(0)

    def _read_news(self) -> None:
        if self._line.is_made and not self._forecast.has_news():
            return
        is_running = self._forecast.is_running()
        for news in self._forecast.news():
            if news.mount_point:
                self._mount_points.add(news.mount_point)
            if news.method:
                self._line.make(f"learned {news.method}")
            if news.failure:
                self._line.fail(news.failure)
        if not self._has_forked:
            self._line.fail(
                "it neither wraps a dataset with indices, nor opens a large file in an mdsfs mount"
            )
        elif not is_running:
            self._line.fail("running it ahead showed no further file")
