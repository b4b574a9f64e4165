"""Wraps PyTorch's loader iterators. The wrappers only look: they never draw from a sampler or a generator."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
import weakref
from time import perf_counter_ns
from types import FrameType, ModuleType
from typing import Any

from . import iterables, predictor
from .waits import Waits
from .watch import Watch

# By the loader's id, and not attributes of the loaders, which get copied and pickled. An iterator holds its
# watch too, because it may outlive its loader, as in `batches = iter(DataLoader(...))`.
_watches: dict[int, Watch] = {}
_waits = Waits()


def _is_from_signal_handler(error: Exception) -> bool:
    """Then it is the script's, such as a timeout or a pre-emption, and only happened to be raised in the hook.

    A handler is known by the frame among its arguments: it may be wrapped, or no longer installed.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") == __package__:
            continue
        for value in frame.f_locals.values():
            if type(value[-1] if type(value) is tuple and value else value) is FrameType:
                return True
    return False


def _end_loader(key: int) -> None:
    watch = _watches.pop(key, None)
    if watch and watch.is_ours():
        watch.end_loader()


def _watch_for(loader: Any) -> Watch:
    key = id(loader)
    if key not in _watches or not _watches[key].is_ours():
        weakref.finalize(loader, _end_loader, key)
        _watches[key] = Watch(loader)
    return _watches[key]


def _end_pass(watch: Watch, iterator: int, completed: bool) -> None:
    if watch.is_ours():
        try:
            watch.end_pass(iterator, completed)
            _waits.report(watch)
        except Exception as error:
            if _is_from_signal_handler(error):
                raise


def _patch_fetcher(fetcher: Any) -> None:
    real_fetch = fetcher.fetch

    @functools.wraps(real_fetch)
    def fetch(self: Any, places: Any) -> Any:
        if "_mdsfs_iteration" not in vars(self):
            self._mdsfs_iteration = None
            with contextlib.suppress(OSError):
                self._mdsfs_iteration = None if predictor.is_child() else iterables.Iteration(self)
        if self._mdsfs_iteration is None:
            return real_fetch(self, places)
        size = len(places) if self.auto_collation else 1
        return self._mdsfs_iteration.fetch(self, size, lambda: real_fetch(self, places))

    fetcher.fetch = fetch


def patch(dataloader: ModuleType) -> None:
    base = dataloader._BaseDataLoaderIter
    if hasattr(base, "_mdsfs_watch"):
        return
    real_init, real_next_index, real_next = base.__init__, base._next_index, base.__next__

    @functools.wraps(real_init)
    def init(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        real_init(self, loader, *arguments, **keywords)
        try:
            self._mdsfs_watch = _watch_for(loader)
        except Exception as error:
            if _is_from_signal_handler(error):
                raise
            return  # not a DataLoader as we know them
        if isinstance(loader.dataset, dataloader.IterableDataset):
            iterables.count_pass(loader.dataset)
        weakref.finalize(self, _end_pass, self._mdsfs_watch, id(self), False)

    @functools.wraps(real_next_index)
    def next_index(self: Any) -> Any:
        batch = real_next_index(self)
        watch = self._mdsfs_watch
        if watch is not None and watch.active:
            try:
                watch.drew(self, batch)
            except Exception as error:
                if _is_from_signal_handler(error):
                    raise
                watch.give_up(str(error) if isinstance(error, OSError) else repr(error))
        return batch

    @functools.wraps(real_next)
    def next_batch(self: Any) -> Any:
        watch = self._mdsfs_watch
        if watch is None:
            return real_next(self)
        asked = perf_counter_ns()
        try:
            batch = real_next(self)
        except StopIteration:
            _waits.pause(asked)
            _end_pass(watch, id(self), True)
            raise
        _waits.add(watch, asked, self._num_yielded == 1)
        return batch

    _patch_fetcher(sys.modules["torch.utils.data._utils.fetch"]._IterableDatasetFetcher)
    base._mdsfs_watch = base._mdsfs_pass = None
    base.__init__, base._next_index, base.__next__ = init, next_index, next_batch
