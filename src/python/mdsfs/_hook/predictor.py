"""The forked child: runs its copy of the sampler on, and publishes each sample's files or ranges."""

from __future__ import annotations

import contextlib
import itertools
import random
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from .._libmds import COMPANION, Folder, RangeSchedule, Schedule
from .._mounts import Mounts
from . import rehearsal, sandbox
from .files import Files, opens_one_file
from .forecast import DRAWN, HAS_RANGES, IS_IDLE, PREDICTED, PUBLISHED, RING, Forecast, News, fingerprint
from .opens import LargeFiles, Opens
from .ranges import Hopeless, Ranges, Sample
from .rehearsal import SMALL_FILE, Access, Inherited
from .rehearser import Rehearser

# In samples. The first chunk is small, so that fetching starts at once; each later one is four times as large.
_FIRST_CHUNK, _LARGEST_CHUNK = 256, 16384
_CHUNK_SECONDS = 0.25  # a slow sampler's chunks end sooner
DEADLINE_SECONDS = 60  # for one batch, or one sample
_GIVE_UP_AFTER = 2048  # samples, if none of them has a file in a mount
_PROBES = 3  # samples, to see whether they read a file that was open at the fork
_MAX_SMALL_FILES = 4  # that a probe may open first
_BY_SAMPLER = "the order by running the sampler ahead, and the"

_is_child = False
_Kind = TypeVar("_Kind", bound=Schedule)


class Publisher(NamedTuple):
    name: str
    origin: str
    rank: int
    world_size: int
    owner: int

    def schedule(self, kind: type[_Kind], root: Folder, forecast: Forecast) -> _Kind:
        forecast.tell(News(mount_point=root.mount_point or ""))
        return kind(root, *self)


class Task(NamedTuple):
    dataset: Any
    batches: Iterator[Any]  # from the one that was drawn last
    is_batched: bool
    in_flight: int  # batches that are drawn before the first is read
    share: int  # one in this many of the dataset's samples are this task's
    loader: Any  # None if there is none
    batches_before: int  # in this pass
    epoch: int
    companions: dict[int, list[Any]]
    publisher: Publisher


class _Chunk(NamedTuple):
    """Batches of one epoch, as lists of indices."""

    first: int  # batch's number
    epoch: int
    batches: list[list[Any]]

    def indices(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self.batches))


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
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy:
            numpy.set_state(states[2])


class _Predictor:
    def __init__(self, task: Task, forecast: Forecast, mounts: Mounts, inherited: Inherited) -> None:
        self._task, self._forecast, self._mounts, self._inherited = task, forecast, mounts, inherited
        self._opens = Opens()
        self._files = Files(task.dataset, mounts, self._opens, task.companions, forecast.tell, self._preview)
        self._rehearser = Rehearser(task.dataset, inherited)
        self._ended = False
        self._predicted = self._samples = 0
        # A whole epoch, so that the child of a finite sampler ends soon, and gives its memory back.
        self._lead = (_length(task.dataset) + _LARGEST_CHUNK) // task.share
        self._epoch_length = _length(task.loader)  # in batches; an endless loader still has one
        self._schedules: dict[Folder, Schedule] = {}
        self._epochs: dict[Folder, int] = {}

    def run(self) -> None:
        size = _FIRST_CHUNK
        while not self._ended:
            self._wait_for_the_loop()
            chunk = self._draw(size)
            try:
                with _generators_kept():
                    self._look_for_reads(chunk.indices() if chunk.first == 0 else [])
                    self._publish(chunk.indices(), chunk.epoch)
            except LargeFiles:
                self._run_on_ranges(chunk)
            self._forecast.words[PUBLISHED] = 1
            if not self._schedules and (self._ended or self._samples >= _GIVE_UP_AFTER):
                self._forecast.tell(News(failure=self._files.obstacle(), lasting=self._samples > 0))
                return
            size = min(4 * size, _LARGEST_CHUNK)
        for schedule in self._schedules.values():
            schedule.finish()

    def _look_for_reads(self, indices: list[Any]) -> None:
        """A file that is open already shows only in reads, which only a rehearser can try."""
        if self._forecast.words[HAS_RANGES]:
            raise LargeFiles
        if self._inherited and indices and not opens_one_file(self._task.dataset):
            self._opens.refuse_if_large([self._probe(index) for index in indices[:_PROBES]])
            self._rehearser.stop()

    def _probe(self, index: Any) -> list[Access]:
        """Lets the sample have its small files, up to its first miss in a large one."""
        allowed: list[Access] = []
        while True:
            (take,) = self._rehearser.play([(index, None)])
            if not take.missed or take.accesses[-1].size > SMALL_FILE or len(allowed) == _MAX_SMALL_FILES:
                break
            allowed.append(take.accesses[-1])
            rehearsal.allow(allowed[-1].key, 0, 1)
        for opened in allowed:
            rehearsal.allow(opened.key, 0, 1, False)
        return take.accesses

    def _run_on_ranges(self, chunk: _Chunk) -> None:
        """Returns only if they can't be learned, and the samples' files can."""
        task, forecast, words = self._task, self._forecast, self._forecast.words
        was_tried_here = self._opens.has_played

        def ready() -> None:
            forecast.tell(News(method=f"{_BY_SAMPLER} ranges by rehearsing dataset[i]", has_ranges=True))
            words[PUBLISHED] = 1

        def pause(seconds: float) -> None:
            words[IS_IDLE] = 1
            time.sleep(seconds)
            words[IS_IDLE] = 0

        def samples() -> Iterator[Sample]:
            nonlocal chunk
            while True:
                for number, batch in enumerate(chunk.batches, chunk.first):
                    yield from (Sample(number, chunk.epoch, index) for index in batch)
                if self._ended or not (drawn := self._draw(_FIRST_CHUNK)).batches:
                    return
                chunk = drawn

        words[HAS_RANGES] = 1
        ranges = Ranges(
            task.dataset,
            self._mounts,
            self._rehearser,
            lambda root: task.publisher.schedule(RangeSchedule, root, forecast),
            task.in_flight,
        )
        try:
            ranges.run(samples(), lambda: words[DRAWN] + 1 - task.in_flight, ready, pause)
        except Hopeless as error:
            self._rehearser.stop()
            with _generators_kept():
                if not self._files.are_separate(chunk.indices()):
                    error.is_spoiled &= was_tried_here and task.loader is not None
                    raise
                words[HAS_RANGES], self._opens.refuses_large = 0, False
                self._publish(chunk.indices(), chunk.epoch)

    def _epoch(self) -> int:
        done = self._task.batches_before + self._predicted
        return self._task.epoch + (done // self._epoch_length if self._epoch_length else 0)

    def _wait_for_the_loop(self) -> None:
        lead = min(self._lead * self._predicted // max(self._samples, 1), RING // 2)
        while self._predicted - self._forecast.words[DRAWN] > max(lead, 2):
            signal.alarm(DEADLINE_SECONDS)
            time.sleep(0.05)

    def _draw(self, size: int) -> _Chunk:
        words, first, epoch = self._forecast.words, self._predicted, self._epoch()
        batches: list[list[Any]] = []
        count, until = 0, time.monotonic() + _CHUNK_SECONDS
        signal.alarm(DEADLINE_SECONDS)
        try:
            for batch in itertools.islice(self._task.batches, size):
                words[self._predicted % RING] = fingerprint(batch)
                words[PREDICTED] = self._predicted = self._predicted + 1
                if self._task.is_batched or type(batch) is list:
                    batches.append(batch.tolist() if hasattr(batch, "tolist") else list(batch))
                else:
                    batches.append([batch])
                count += len(batches[-1])
                if count >= size or self._epoch() != epoch or time.monotonic() > until:
                    break
            else:
                self._ended = not count
        except sandbox.Refused as refusal:
            self._stop(f"its sampler {refusal}")
        except Exception as error:
            self._stop(f"running its sampler ahead raised {error!r}")
        self._samples += count
        return _Chunk(first, epoch, batches)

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
                signal.alarm(DEADLINE_SECONDS)
            previous = None
            for root, file in filter(None, map(locate, paths)):
                entries.setdefault(root, []).append(file | COMPANION if root is previous else file)
                previous = root
        for root, files in entries.items():
            self._append(root, files, epoch)

    def _new_schedule(self, root: Folder) -> Schedule:
        return self._task.publisher.schedule(Schedule, root, self._forecast)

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
            self._forecast.tell(News(method=f"{_BY_SAMPLER} files {self._files.method()}"))


def enter(publisher: Publisher, forecast: Forecast, mounts: Mounts) -> Inherited:
    """The first thing that a child does."""
    global _is_child
    _is_child = True
    rehearsal.tell_preload_library()
    inherited = Inherited(mounts)
    sandbox.enter(publisher.owner, forecast.address, inherited.mappings)
    signal.alarm(DEADLINE_SECONDS)
    return inherited


def run(task: Task, forecast: Forecast) -> None:
    try:
        mounts = Mounts()
        _Predictor(task, forecast, mounts, enter(task.publisher, forecast, mounts)).run()
    except Hopeless as error:
        is_spoiled = error.is_spoiled
        forecast.tell(News(has_ranges=is_spoiled, is_spoiled=is_spoiled, failure=str(error), lasting=True))
    except BaseException as error:
        forecast.tell(News(failure=str(error) if isinstance(error, OSError) else repr(error)))
