"""The forked child: runs its copy of the sampler on, and publishes each sample's files."""

from __future__ import annotations

import contextlib
import itertools
import random
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._libmds import COMPANION, Folder, Schedule
from .._mounts import Mounts
from . import sandbox
from .files import Files
from .forecast import DRAWN, PREDICTED, PUBLISHED, RING, Forecast, News, fingerprint
from .opens import Opens

# In samples. The first chunk is small, so that fetching starts at once; each later one is four times as large.
_FIRST_CHUNK, _LARGEST_CHUNK = 256, 16384
_CHUNK_SECONDS = 0.25  # a slow sampler's chunks end sooner
_DEADLINE_SECONDS = 60  # for one batch, or one sample
_GIVE_UP_AFTER = 2048  # samples, if none of them has a file in a mount

_is_child = False


class Task(NamedTuple):
    iterator: Any  # PyTorch's _BaseDataLoaderIter
    loader: Any  # None if it is gone
    first_batch: Any
    batches_before: int  # in this pass
    epoch: int
    companions: dict[int, list[Any]]
    publisher: str
    origin: str
    rank: int
    world_size: int
    owner: int


def is_child() -> bool:
    return _is_child


def _length(sized: Any) -> int:
    try:
        return len(sized)
    except Exception:
        return 0


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    """Trying the dataset out mustn't take numbers from generators that the sampler draws on."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy.random")
    states = random.getstate(), torch.get_rng_state(), numpy and numpy.get_state()
    yield
    random.setstate(states[0])
    torch.set_rng_state(states[1])
    if numpy:
        numpy.set_state(states[2])


class _Predictor:
    def __init__(self, task: Task, forecast: Forecast) -> None:
        self._task, self._forecast = task, forecast
        self._mounts = Mounts()
        dataset = task.iterator._dataset
        self._files = Files(
            dataset, self._mounts, Opens(self._mounts), task.companions, forecast.tell, self._preview
        )
        self._batches = itertools.chain([task.first_batch], task.iterator._sampler_iter)
        self._ended = False
        self._predicted = self._samples = 0
        # A whole epoch, so that the child of a finite sampler ends soon, and gives its memory back.
        self._lead = _length(dataset) + _LARGEST_CHUNK
        self._epoch_length = _length(task.loader)  # in batches; an endless loader still has one
        self._schedules: dict[Folder, Schedule] = {}
        self._epochs: dict[Folder, int] = {}

    def run(self) -> None:
        size = _FIRST_CHUNK
        while not self._ended:
            self._wait_for_the_loop()
            epoch = self._epoch()
            indices = self._draw(size)
            with _generators_kept():
                self._publish(indices, epoch)
            self._forecast.words[PUBLISHED] = 1
            if not self._schedules and (self._ended or self._samples >= _GIVE_UP_AFTER):
                self._forecast.tell(News(failure=self._files.obstacle(), lasting=self._samples > 0))
                return
            size = min(4 * size, _LARGEST_CHUNK)
        for schedule in self._schedules.values():
            schedule.finish()

    def _epoch(self) -> int:
        done = self._task.batches_before + self._predicted
        return self._task.epoch + (done // self._epoch_length if self._epoch_length else 0)

    def _wait_for_the_loop(self) -> None:
        lead = min(self._lead * self._predicted // max(self._samples, 1), RING // 2)
        while self._predicted - self._forecast.words[DRAWN] > max(lead, 2):
            signal.alarm(_DEADLINE_SECONDS)
            time.sleep(0.05)

    def _draw(self, size: int) -> list[Any]:
        """The next batches' indices, all from one epoch."""
        words, epoch = self._forecast.words, self._epoch()
        batched = self._task.iterator._auto_collation
        indices: list[Any] = []
        until = time.monotonic() + _CHUNK_SECONDS
        signal.alarm(_DEADLINE_SECONDS)
        try:
            for batch in itertools.islice(self._batches, size):
                words[self._predicted % RING] = fingerprint(batch)
                words[PREDICTED] = self._predicted = self._predicted + 1
                if batched or type(batch) is list:
                    indices.extend(batch.tolist() if hasattr(batch, "tolist") else batch)
                else:
                    indices.append(batch)
                if len(indices) >= size or self._epoch() != epoch or time.monotonic() > until:
                    break
            else:
                self._ended = not indices
        except sandbox.Refused as refusal:
            self._stop(f"its sampler {refusal}")
        except Exception as error:
            self._stop(f"running its sampler ahead raised {error!r}")
        self._samples += len(indices)
        return indices

    def _stop(self, reason: str) -> None:
        self._ended = True
        self._forecast.tell(News(failure=reason))

    def _publish(self, indices: list[Any], epoch: int) -> None:
        listed = self._files.listed(indices)
        found = self._mounts.locate_all(listed) if listed else None
        if found:
            self._append(*found, epoch)
            return
        locate = self._mounts.locate
        entries: dict[Folder, list[int]] = {}
        for count, paths in enumerate(self._files.paths(indices)):
            if count % 16 == 0:
                signal.alarm(_DEADLINE_SECONDS)
            previous = None
            for root, file in filter(None, map(locate, paths)):
                entries.setdefault(root, []).append(file | COMPANION if root is previous else file)
                previous = root
        for root, files in entries.items():
            self._append(root, files, epoch)

    def _new_schedule(self, root: Folder) -> Schedule:
        task = self._task
        self._forecast.tell(News(mount_point=root.mount_point or ""))
        return Schedule(root, task.publisher, task.origin, task.rank, task.world_size, task.owner)

    def _preview(self, paths: list[str]) -> None:
        """A stopgap, which the real schedule replaces by having the same name."""
        found = self._mounts.locate_all(paths) if paths else None
        if found and found[0] not in self._schedules:
            schedule = self._new_schedule(found[0])
            schedule.begin_epoch(self._task.epoch)
            schedule.append(found[1])
            schedule.publish()

    def _append(self, root: Folder, files: list[int], epoch: int) -> None:
        is_new = root not in self._schedules
        if is_new:
            self._schedules[root] = self._new_schedule(root)
        schedule = self._schedules[root]
        if self._epochs.get(root) != epoch:
            self._epochs[root] = epoch
            schedule.begin_epoch(epoch)
        schedule.append(files)
        if is_new:
            schedule.publish()
            self._forecast.tell(News(method=self._files.method()))


def run(task: Task, forecast: Forecast) -> None:
    global _is_child
    _is_child = True
    try:
        sandbox.enter(parent=task.owner, shared_address=forecast.address)
        signal.alarm(_DEADLINE_SECONDS)
        _Predictor(task, forecast).run()
    except BaseException as error:
        forecast.tell(News(failure=str(error) if isinstance(error, OSError) else repr(error)))
