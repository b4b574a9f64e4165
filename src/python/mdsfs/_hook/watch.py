"""One loader, seen from the training process: when to predict its order, and whether that came true."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import weakref
from collections import deque
from typing import Any

from .. import _libmds
from .._mounts import Mounts
from .._rank import own_rank
from . import predictor
from .announce import Announcement
from .forecast import DRAWN, HAS_RANGES, PATIENCE_SECONDS, PREDICTED, RING, Forecast, fingerprint, fork_budget

_MAX_UNCHECKED = 16  # real batches that are kept until the child gets to them
_CATCH_UP_EVERY = 64  # batches

_alive: weakref.WeakSet[Watch] = weakref.WeakSet()


def _sampler_of(loader: Any) -> Any:
    """The one that the user chose, inside any batch samplers."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    for _ in range(3):
        sampler = getattr(sampler, "__dict__", {}).get("sampler", sampler)
    return sampler


class Watch:
    """A pass is the life of one iterator over the sampler: an epoch, or the whole run if it is endless.

    Of two passes over one loader at the same time, the later is followed.
    """

    def __init__(self, loader: Any) -> None:
        self.active = not predictor.is_child()
        self.rank, world_size = own_rank()
        self._world_size = max(world_size, self.rank + 1)
        self.roots: dict[str, _libmds.Folder] = {}  # of the mounts that it reads from
        self._pid = os.getpid()
        # Numbers are used again, so a loader made anew each epoch replaces a forerunner's schedule.
        self._number: int = min(set(range(len(_alive) + 1)) - {watch._number for watch in _alive})
        self._publisher = f"hook:{self._pid}:{self._number}"
        self._loader = weakref.ref(loader)
        self._name = f"{type(loader.dataset).__name__}, {type(_sampler_of(loader)).__name__}"
        # Workers' first batches are drawn before the model runs, so even a hopeless prediction gets those right.
        self._in_flight = max(loader.num_workers * (loader.prefetch_factor or 0), 1)
        self._proof = self._in_flight + 4
        self._companions: dict[int, list[Any]] = {}
        self._has_ranges = False
        self._method = ""
        self._line = Announcement(loader.dataset, self._name)

        self._iterator = 0  # the id of the pass's loader iterator
        self._epoch = -1
        self._drawn = 0  # in this pass

        self._forecast: Forecast | None = None
        self._forked_at = 0  # the value of _drawn
        self._unchecked: deque[tuple[int, int]] = deque()  # real batches that the child has yet to reach
        self._confirmed = 0
        self._failure = ""
        self._failures = 0  # in a row
        self._skip = 0  # batches to let pass before the next fork
        self._is_owed_a_fork = False  # once at most, in place of a child that spoiled its dataset
        _alive.add(self)
        self._rule_out(loader)

    def is_ours(self) -> bool:
        """Forked workers inherit watches, and must leave them alone."""
        return self._pid == os.getpid()

    def drew(self, iterator: Any, batch: Any) -> None:
        """The real sampler has just yielded `batch`."""
        if iterator._mdsfs_pass is not iterator._sampler_iter:
            self._begin_pass(iterator)
        elif id(iterator) != self._iterator:
            return
        self._drawn += 1
        if self._forecast:
            self._follow(self._forecast, batch)
        if self._forecast or not self.active:
            return
        if self._skip:
            self._skip -= 1
        elif self._is_owed_a_fork or fork_budget.allows():
            self._is_owed_a_fork = False
            self._fork(iterator, batch)

    def end_pass(self, iterator: int, completed: bool) -> None:
        if not iterator or iterator != self._iterator:
            return
        self._iterator = 0
        if self._forecast:
            self._catch_up(self._forecast)
        if self._forecast and self._method and (self._confirmed or self._drawn == self._forked_at):
            self._succeed()
        self._drop_forecast(withdraw=not completed)
        if self._failure:
            self._line.fail(self._failure)
        elif completed:
            self._line.fail("its first epoch was over too soon")
        elif self._loader() is None:
            self.end_loader()

    def end_loader(self) -> None:
        """Until now, a longer pass might have had better news than those that were broken off."""
        if self.active and self._drawn and not self._iterator:
            self._line.fail("the loop left it too soon")

    def give_up(self, reason: str) -> None:
        self.active = False
        self._line.fail(reason)
        with contextlib.suppress(Exception):
            self._drop_forecast(withdraw=True)

    def _rule_out(self, loader: Any) -> None:
        if not self.active:
            return
        try:
            _libmds.library()
        except OSError as error:
            self.give_up(str(error))
            return
        if getattr(_sampler_of(loader), "publishes_schedule", False):
            self.active = False
        elif isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset):
            self.active = False  # each of its workers predicts for itself
        if not self.active:
            self._find_roots(loader.dataset)

    def _find_roots(self, dataset: Any) -> None:
        """With no child to say which mount a dataset reads, goes by its attributes, to report the loop's waits."""
        mounts = Mounts()
        for value in getattr(dataset, "__dict__", {}).values():
            path = value[0] if isinstance(value, (list, tuple)) and value else value
            if isinstance(path, (str, os.PathLike)) and 0 < len(str(path)) < 1024:
                mounts.root_of(str(path))
        self.roots.update(mounts.roots)

    def _begin_pass(self, iterator: Any) -> None:
        self.end_pass(self._iterator, completed=False)
        iterator._mdsfs_pass = iterator._sampler_iter
        self._iterator = id(iterator)
        self._drawn = 0
        loader = self._loader()
        epoch = None if loader is None else getattr(_sampler_of(loader), "epoch", None)
        self._epoch = max(self._epoch + 1, epoch if type(epoch) is int else 0)

    def _fork(self, iterator: Any, batch: Any) -> None:
        task = predictor.Task(
            dataset=iterator._dataset,
            batches=itertools.chain([batch], iterator._sampler_iter),
            is_batched=iterator._auto_collation,
            in_flight=self._in_flight,
            share=1,
            loader=self._loader(),
            batches_before=self._drawn - 1,
            epoch=self._epoch,
            companions=self._companions,
            publisher=predictor.Publisher(
                self._publisher, f"hook: {self._name}", self.rank, self._world_size, os.getpid()
            ),
        )
        forecast = Forecast()
        forecast.words[HAS_RANGES] = self._has_ranges
        self._forecast, self._forked_at, self._confirmed = forecast, self._drawn, 0
        forecast.start(lambda: predictor.run(task, forecast), 0 if self._failures else PATIENCE_SECONDS)

    def _follow(self, forecast: Forecast, batch: Any) -> None:
        words = forecast.words
        words[DRAWN] = number = self._drawn - self._forked_at
        # This runs for every batch. Once all is well, or the loop has outrun the child, most need no more.
        if number % _CATCH_UP_EVERY:
            if number >= words[PREDICTED]:
                if len(self._unchecked) >= _MAX_UNCHECKED:
                    return
            elif self._line.is_made and self._confirmed > self._proof:
                if words[number % RING] == fingerprint(batch):
                    return
        if len(self._unchecked) < _MAX_UNCHECKED or number < words[PREDICTED]:
            self._unchecked.append((number, fingerprint(batch)))
        running = forecast.is_running()
        self._catch_up(forecast)
        if self._forecast and self._unchecked and not running:
            self._fail(self._failure or "its sampler or dataset can't run in a copy of this process")

    def _catch_up(self, forecast: Forecast) -> None:
        """Reads the child's news, and compares its batches with the real ones."""
        for news in forecast.news():
            if news.mount_point and news.mount_point not in self.roots:
                self.roots[news.mount_point] = _libmds.Folder(news.mount_point)
            if news.companions:
                self._companions[news.companions[0]] = news.companions[1]
            self._method = news.method or self._method
            self._failure = news.failure or self._failure
            self._has_ranges |= news.has_ranges
            if news.is_spoiled:
                self._is_owed_a_fork = True
                self._drop_forecast(withdraw=True)
                return
            if news.lasting:
                self.give_up(news.failure)
                return
        while self._unchecked and self._unchecked[0][0] < forecast.words[PREDICTED]:
            number, actual = self._unchecked.popleft()
            if forecast.words[number % RING] != actual:
                self._fail("its sampler's order depends on what happens during the epoch")
                return
            self._confirmed += 1
        if self._method and self._confirmed > self._proof:
            self._succeed()

    def _succeed(self) -> None:
        self._failure, self._failures = "", 0
        self._line.make(f"learned {self._method}")

    def _fail(self, reason: str) -> None:
        """A prediction that held for a while is replaced at once: an endless sampler has begun another epoch."""
        held = self._confirmed > self._proof
        self._drop_forecast(withdraw=not held)
        if held:
            return
        self._failure = reason
        self._failures += 1
        self._skip = 4**self._failures - 4
        if self._failures > 1:
            self._line.fail(reason)

    def _drop_forecast(self, withdraw: bool) -> None:
        forecast, self._forecast = self._forecast, None
        self._unchecked.clear()
        if forecast is None:
            return
        forecast.stop()
        # Only the child could tell the mount that its last ranges have been read.
        for root in self.roots.values() if withdraw or forecast.words[HAS_RANGES] else ():
            with contextlib.suppress(OSError):
                root.withdraw(self.rank, self._publisher)
