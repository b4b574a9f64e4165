"""The adapter for PyTorch, and the only part of the hook that knows it.

It wraps the loaders' iterators and fetchers. Unless samples are to be seeded, the wrappers only look: they never
draw from a sampler or a generator.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from time import perf_counter_ns
from types import ModuleType
from typing import Any, NoReturn

from .. import _hook
from .._publish import innermost
from . import evidence, sandbox
from .seeds import Generator, Generators
from .streams import Stream
from .task import Task
from .waits import Waits
from .watch import Watch

torch: Any = sys.modules["torch"]
data: Any = sys.modules["torch.utils.data"]

_MAX_NESTING = 4
_LOOK_EVERY_NS = 4_000_000  # at a batch of a quick loop
_COLLECTIVES = tuple("all_ barrier broadcast gather irecv isend recv reduce scatter send".split())

# By the loader's id, and not attributes of the loaders, which get copied and pickled. An iterator holds its
# watch too, because it may outlive its loader, as in `batches = iter(DataLoader(...))`.
_watches: dict[int, Watch] = {}
_waits = Waits()
# By an IterableDataset's id. A forked worker inherits the training process's count, and adds its own passes.
_passes: Counter[int] = Counter()


def _length(sized: Any) -> int:
    with contextlib.suppress(Exception):
        return len(sized)
    return 0


@contextlib.contextmanager
def _harmlessly() -> Iterator[None]:
    """For a DataLoader that isn't as we know them. What a signal handler raises meanwhile is the script's."""
    try:
        yield
    except Exception as error:
        if sandbox.is_from_signal_handler(error):
            raise


# ---- In the sandbox ----


def _after_fork() -> None:
    def refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise sandbox.Stop("its sampler talks to other ranks during the epoch")

    # OpenMP's threads didn't come along, and the next parallel operation would wait for them for ever.
    torch.set_num_threads(1)
    # Collectives could reach nobody, and would only hang until the deadline.
    distributed = sys.modules.get("torch.distributed")
    for name, value in list(vars(distributed).items()) if distributed else ():
        if name.startswith(_COLLECTIVES) and type(value) is type(refuse):
            setattr(distributed, name, refuse)


def _read_views(value: Any, depth: int = 0) -> None:
    """A sample may hold views of a mapping, which are only read as the batch is put together or sent."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, (tuple, list, Mapping)) and depth < _MAX_NESTING:
        for part in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(part, (int, float, str)):
                _read_views(part, depth + 1)
    elif isinstance(value, memoryview) or (numpy and isinstance(value, numpy.ndarray)):
        value.tobytes()
    elif isinstance(value, torch.Tensor):
        value.clone()


# ---- Seeding samples ----


class _Seeded(list):  # type: ignore[type-arg]
    """What a sampler gave, on its way to a fetcher, with the key to its seeds. In a rehearsal, one `place` of it.

    Whoever goes through it during the fetch, loading each index, finds the generators seeded for that.
    """

    generators: Generators | None = None

    def __init__(self, batch: Any, key: str, place: int | None = None) -> None:
        _patch_map_fetcher(data._utils.fetch._MapDatasetFetcher)  # here, as a worker may have no hook yet
        super().__init__(batch if type(batch) is list else [batch])
        self.batch, self.key, self.place = batch, key, place

    def __reduce__(self) -> tuple[Any, ...]:
        return (list, (self[:],)) if self.generators else (_Seeded, (self.batch, self.key))

    def __iter__(self) -> Iterator[Any]:
        for place, index in enumerate(super().__iter__()):
            self.seed(place)
            yield index
        self.seed(None)

    def seed(self, place: int | None) -> None:
        """What is drawn for a whole batch can't be drawn for one sample, and must be seen to differ."""
        if self.generators and self.key:
            place = place if self.place is None else self.place if place == 0 else hash(os.urandom(8))
            self.generators.seed(f"{self.key} {place}")


def _torch_generator(value: Any) -> Generator | None:
    if type(value) is torch.Generator and value.device.type == "cpu":
        return Generator(value.manual_seed, value.get_state, value.set_state)
    return None


def _is_seeded_by_place(fetcher: Any, batch: Any) -> bool:
    """Not if `__getitems__` is to get something for which no list can stand."""
    return type(batch) is list or not fetcher.auto_collation or not hasattr(fetcher.dataset, "__getitems__")


@functools.lru_cache  # so only once
def _patch_map_fetcher(fetcher: Any) -> None:
    real_fetch = fetcher.fetch

    @functools.wraps(real_fetch)
    def fetch(self: Any, seeded: Any) -> Any:
        if type(seeded) is not _Seeded:
            return real_fetch(self, seeded)
        if "_mdsfs_generators" not in vars(self):
            holders = torch.default_generator, self.dataset, self.collate_fn
            self._mdsfs_generators = Generators(holders, _torch_generator)
        seeded.generators, batch = self._mdsfs_generators, seeded.batch
        with self._mdsfs_generators.in_use(restores=not sandbox.is_inside and data.get_worker_info() is None):
            seeded.seed(-1 if self.auto_collation or type(batch) is list else 0)
            if not (self.auto_collation or type(batch) is list) or not _is_seeded_by_place(self, batch):
                return real_fetch(self, batch)
            seeded[:] = batch
            try:
                return real_fetch(self, seeded)
            finally:
                seeded.key = ""  # from now on it is a plain list, which the dataset may have kept

    fetcher.fetch = fetch


# ---- A dataset with indices ----


def _sampler_of(loader: Any) -> Any:
    """The one that the user chose, inside any batch samplers. A property isn't run: it may make a new one."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    for _ in range(3):
        sampler = sampler if hasattr(type(sampler), "sampler") else getattr(sampler, "sampler", sampler)
    return sampler


class _Passes:
    """Those of one iterator, which are several if its workers are persistent."""

    def __init__(self, iterator: Any, loader: Any) -> None:
        key, dataset, sampler = id(loader), loader.dataset, _sampler_of(loader)
        is_stream = isinstance(dataset, data.IterableDataset)
        self._in_flight = max(loader.num_workers * (loader.prefetch_factor or 0), 1)
        if key not in _watches or not _watches[key].is_ours():
            name = f"{type(dataset).__name__}, {type(sampler).__name__}"
            holders = dataset, loader.collate_fn, loader.worker_init_fn
            # mdsfs.Sampler publishes by itself, and each worker of an IterableDataset predicts for itself.
            is_wanted = not is_stream and not getattr(sampler, "publishes_schedule", False)
            _watches[key] = Watch(name, holders, self._in_flight, is_wanted)
            weakref.finalize(loader, _watches.pop, key, None)  # type: ignore[call-arg]
            weakref.finalize(loader, _watches[key].end_loader)
        if is_stream and loader.num_workers:
            _passes[id(dataset)] += 1
        self.watch, self.sampler_iter = _watches[key], None
        self.is_seeded = _hook.seeds_samples and not is_stream
        self.key, self.drawn, self.next_look = "", 0, 0
        self._iterator, self._loader = weakref.ref(iterator), weakref.ref(loader)
        self._start_worker = loader.worker_init_fn
        weakref.finalize(iterator, _end_pass, self.watch, id(self), False)

    def begin(self, iterator: Any) -> None:
        loader, workers = self._loader(), getattr(iterator, "_workers", ())
        epoch = None if loader is None else getattr(_sampler_of(loader), "epoch", None)
        is_forked = any(type(worker._popen).__module__ == "multiprocessing.popen_fork" for worker in workers)
        self.watch.begin_pass(id(self), epoch if type(epoch) is int else 0, is_forked and not self.key)
        self.sampler_iter, self.drawn, self.next_look = iterator._sampler_iter, 0, 0
        # Persistent workers keep one base seed for all epochs, and ranks may share theirs.
        self.key = f"{iterator._base_seed} {self.watch.rank} {self.watch.epoch}"

    def task_for(self, first: Any, before: int) -> Task:
        iterator: Any = self._iterator()
        dataset, collate_fn, utils = iterator._dataset, iterator._collate_fn, data._utils
        is_batched = iterator._auto_collation or type(first) is list
        epoch, epoch_length = self.watch.epoch, _length(self._loader()) or sys.maxsize
        if collate_fn in (utils.collate.default_collate, utils.collate.default_convert):
            collate_fn = _read_views  # which is all that they would read
        fetcher = utils.fetch._MapDatasetFetcher(dataset, iterator._auto_collation, collate_fn, False)
        is_by_place = _is_seeded_by_place(fetcher, first)

        def indices_of(batch: Any) -> list[Any]:
            """A list of its own, since a sampler may fill the same one again."""
            return [batch] if not is_batched else batch.tolist() if hasattr(batch, "tolist") else list(batch)

        def load(index: Any, batch: int, place: int) -> None:
            places = [index] if is_batched else index
            key = f"{self.key} {before + batch}" if is_by_place else os.urandom(8).hex()
            _read_views(fetcher.fetch(_Seeded(places, key, place) if self.is_seeded else places))

        def start_worker() -> None:
            if iterator._num_workers:
                about = {"num_workers": iterator._num_workers, "seed": iterator._base_seed}
                utils.worker._worker_info = utils.worker.WorkerInfo(id=0, dataset=dataset, **about)
                self._start_worker and self._start_worker(0)

        return Task(
            dataset=dataset,
            batches=itertools.chain([first], iterator._sampler_iter),
            indices_of=indices_of,
            load=load,
            innermost=innermost,
            after_fork=_after_fork,
            start_worker=start_worker,
            is_seeded=self.is_seeded,
            in_flight=self._in_flight,
            length=_length(dataset),
            epoch_of=lambda number: epoch + (before + number) // epoch_length,
        )


def _end_pass(watch: Watch, identity: int, completed: bool) -> None:
    if watch.is_ours():
        with _harmlessly():
            watch.end_pass(identity, completed)
            _waits.report(watch)


def _patch_iterators(base: Any) -> None:
    real_init, real_next_index, real_next = base.__init__, base._next_index, base.__next__

    @functools.wraps(real_init)
    def init(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        real_init(self, loader, *arguments, **keywords)
        with _harmlessly():
            self._mdsfs = _Passes(self, loader)

    @functools.wraps(real_next_index)
    def next_index(self: Any) -> Any:
        batch, passes = real_next_index(self), self._mdsfs
        if passes is None:
            return batch
        try:
            if passes.sampler_iter is not self._sampler_iter:
                passes.begin(self)
            passes.drawn += 1
            if _waits.returned >= passes.next_look:
                may_wait = passes.watch.drew(id(passes), passes.drawn, batch, passes.task_for)
                passes.next_look = _waits.returned + may_wait * _LOOK_EVERY_NS
        except Exception as error:
            passes.watch.give_up(error)
        return _Seeded(batch, f"{passes.key} {passes.drawn - 1}") if passes.is_seeded else batch

    @functools.wraps(real_next)
    def next_batch(self: Any) -> Any:
        passes, asked = self._mdsfs, perf_counter_ns()
        if passes is None:
            return real_next(self)
        try:
            batch = real_next(self)
        except StopIteration:
            _waits.add(passes.watch, asked, not self._num_yielded, 0)
            _end_pass(passes.watch, id(passes), True)
            raise
        _waits.add(passes.watch, asked, self._num_yielded == 1, 1)
        return batch

    base._mdsfs = None
    base.__init__, base._next_index, base.__next__ = init, next_index, next_batch


# ---- An IterableDataset ----


def _find_wrapped(holder: Any, depth: int = 0) -> tuple[Any, str] | None:
    """The IterableDataset that holds a dataset with indices, and that attribute's name."""
    for name, value in getattr(holder, "__dict__", {}).items():
        if issubclass(type(value), data.IterableDataset):  # isinstance would wake a lazy proxy
            if found := _find_wrapped(value, depth + 1) if depth < _MAX_NESTING else None:
                return found
        elif issubclass(type(value), data.Dataset):
            return holder, name
    return None


def _recorded_batches(items: Iterator[Any] | None, holder: Any, name: str, size: int) -> Iterator[list[Any]]:
    """A twin takes the place of the wrapped dataset, and loads nothing."""
    dataset, indices = vars(holder)[name], []

    def record(_twin: Any, index: Any) -> None:
        if type(index) is int and index >= (_length(dataset) or sys.maxsize):
            raise IndexError(index)  # `for sample in dataset` ends on this
        indices.append(index)

    twin: Any = object.__new__(type("Twin", (type(dataset),), {"__getitem__": record}))
    vars(twin).update(vars(dataset))
    vars(holder)[name] = twin
    items = iter(holder) if items is None else items
    while sum(1 for _ in itertools.islice(items, size)) and indices:
        yield indices
        indices.clear()


def _stream_for(fetcher: Any, size: int) -> Stream:
    dataset, worker = fetcher.dataset, data.get_worker_info()
    _passes[id(dataset)] += 1
    epoch = max(_passes[id(dataset)] - 1 - bool(worker), 0)
    holder, name = _find_wrapped(dataset) or (None, "")
    inner: Any = vars(holder)[name] if name else None
    task = Task(
        dataset=inner,
        batches=_recorded_batches(fetcher.dataset_iter if holder is dataset else None, holder, name, size),
        indices_of=list,
        load=lambda index, _batch, _place: _read_views(inner.__getitem__(index)),
        innermost=innermost,
        after_fork=_after_fork,
        is_seeded=True,  # so that the option isn't recommended: it would change nothing
        length=_length(inner) // (worker.num_workers if worker else 1),
        epoch_of=lambda _number: epoch,
    )
    stream = Stream(dataset, not epoch and not (worker and worker.id), task)
    weakref.finalize(fetcher, stream.end)
    return stream


def _patch_iterable_fetcher(fetcher: Any) -> None:
    real_fetch = fetcher.fetch

    @functools.wraps(real_fetch)
    def fetch(self: Any, places: Any) -> Any:
        if "_mdsfs_stream" not in vars(self):
            self._mdsfs_stream = None
            with _harmlessly():
                if not sandbox.is_inside and evidence.mount_points():
                    self._mdsfs_stream = _stream_for(self, len(places) if self.auto_collation else 1)
        if self._mdsfs_stream is None:
            return real_fetch(self, places)
        return self._mdsfs_stream.fetch(lambda: real_fetch(self, places))

    fetcher.fetch = fetch


def patch(dataloader: ModuleType) -> None:
    if not hasattr(dataloader._BaseDataLoaderIter, "_mdsfs"):
        _patch_iterable_fetcher(sys.modules["torch.utils.data._utils.fetch"]._IterableDatasetFetcher)
        _patch_iterators(dataloader._BaseDataLoaderIter)
