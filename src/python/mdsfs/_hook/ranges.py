"""From a dataset's indices to the ranges that they will read. Runs in the forked child.

A sample is rehearsed up to its first miss, which is published. When that has arrived it is rehearsed again,
and gets further: so it walks a B-tree, or a table of offsets. Many samples wait at once, and share the round
trips. `habits` soon tell which miss is a sample's last, or give a rule that needs no rehearsal at all.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import operator
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._libmds import Folder, RangeSchedule
from .._mounts import Mounts
from .._publish import innermost
from . import rehearsal
from .feed import Feed
from .habits import Habits, Plan, Rule, continues, overlaps, sites
from .rehearsal import Access, Site, Take
from .rehearser import Rehearser

_FIRST_ROUND, _ROUND = (
    16,
    48,
)  # takes between two looks at what has arrived: before the first batch, and later
_FIRST_CHECK, _CHECK_EVERY = 48, 128  # samples, one is rehearsed to its end; the gap grows from the first
_HOPELESS = 16  # samples
_IDLE_PROOF = 16  # samples in a row that needed nothing, after which only the checks are rehearsed
_MAX_TAKES = 64  # of one sample
_MAX_RESTARTS = 256  # of the rehearser, and one more for every eight samples
# How many samples are rehearsed ahead of the readers. So as not to take their processor, it grows by a share of
# what they read, and faster only while they are catching up.
_FIRST_LEAD, _MAX_LEAD, _MAX_LEAD_BYTES = 64, 16384, 128 << 20
_GROWTH, _HURRIED_GROWTH = 1 / 8, 1
_BUSY_SECONDS, _IDLE_SECONDS, _FAR_AHEAD_SECONDS = 0.003, 0.03, 0.1
_DEADLINE_SECONDS = 60


class Sample:
    def __init__(self, batch: int, epoch: int, index: Any) -> None:
        self.batch, self.epoch, self.index = batch, epoch, index
        self.number = 0  # in the order in which they were begun
        self.asked: list[Access] = []
        self.misses: list[Access] = []
        self.waits: dict[Feed, int] = {}  # for each to have got this far
        self.takes = 0
        self.is_check = False
        self.is_ruled = False  # what it has asked for came from the rule
        self.site: Site | None = None  # of its last miss
        self.plan = Plan()  # for that, at the time


class Hopeless(Exception):
    def __init__(self, reason: str, is_spoiled: bool = False) -> None:
        """`is_spoiled`: the cause may be that this process has stopped a sample half way."""
        super().__init__(reason)
        self.is_spoiled = is_spoiled


class Ranges:
    def __init__(
        self,
        dataset: Any,
        mounts: Mounts,
        rehearser: Rehearser,
        new_schedule: Callable[[Folder], RangeSchedule],
        in_flight: int,
    ) -> None:
        """The readers may be at work on `in_flight` batches."""
        self._in_flight = in_flight
        self._dataset, self._rehearser, self._new_schedule = dataset, rehearser, new_schedule
        self._locate = functools.lru_cache(maxsize=4096)(mounts.locate)
        self._feeds: dict[Folder, Feed] = {}
        self._habits = Habits()
        self._rules: dict[int, Rule] = defaultdict(Rule)  # by the id of the innermost dataset
        self._waiting: deque[Sample] = deque()  # for their ranges to arrive
        self._due: list[tuple[int, Sample]] = []  # a heap of those that can have a take
        self._lead: float = _FIRST_LEAD
        self._ahead: deque[int] = deque()  # the batch of each sample that was begun, and isn't read yet
        self._begun = self._finished = self._failed = self._idle = 0
        self._random = 0  # samples of which nothing could be foreseen
        self._bytes = 0  # that finished samples asked for
        self._error = ""
        self._is_ready = False
        self._round = _FIRST_ROUND
        self._next_check = _FIRST_CHECK
        self._began_at = time.monotonic()
        self._last_batch: float = 0  # of the sample that was begun last; infinite once there are no more
        rehearser.on_start = self._name_rehearser

    def run(
        self,
        samples: Iterator[Sample],
        done: Callable[[], int],
        ready: Callable[[], None],
        pause: Callable[[float], None],
    ) -> None:
        """Never returns, as the mount must be told how far the readers are: `done` says that, in batches.

        `ready` is called once the first batch is here, and `pause` in place of sleeping.
        """
        while True:
            signal.alarm(_DEADLINE_SECONDS)
            batches = max(done(), 0)
            self._follow(batches)
            self._wake(batches)
            progress = self._begun, self._finished
            due = self._retries(batches)
            due += self._begin(samples, batches, self._round - len(due))
            if (
                not self._is_ready
                and self._finished > self._failed
                and (batches or self._has_arrived(0, due))
            ):
                self._is_ready, self._round = True, _ROUND
                ready()
            self._play(due)
            for feed in self._feeds.values():
                feed.flush()
            self._give_up_if_hopeless()
            if not due and progress == (self._begun, self._finished):
                pause(self._time_to_spare(batches))

    def _time_to_spare(self, batches: int) -> float:
        """A take costs less in company than alone, after a sleep."""
        pace = batches / (time.monotonic() - self._began_at)
        if batches and self._has_arrived(batches + self._in_flight + int(3 * _FAR_AHEAD_SECONDS * pace)):
            return _FAR_AHEAD_SECONDS
        return _IDLE_SECONDS if self._has_arrived(batches + self._in_flight) else _BUSY_SECONDS

    def _has_arrived(self, batch: int, due: Iterable[Sample] = ()) -> bool:
        return (
            self._last_batch > batch
            and all(sample.batch > batch for sample in itertools.chain(due, self._waiting))
            and not (self._due and self._due[0][1].batch <= batch)
            and all(feed.has_arrived(batch) for feed in self._feeds.values())
        )

    def _name_rehearser(self, pid: int) -> None:
        for feed in self._feeds.values():
            feed.schedule.set_rehearser(pid)

    def _follow(self, batches: int) -> None:
        if self._ahead and self._ahead[0] < batches:
            growth = _GROWTH if self._has_arrived(batches + self._in_flight) else _HURRIED_GROWTH
            while self._ahead and self._ahead[0] < batches:
                self._ahead.popleft()
                self._lead = min(self._lead + growth, _MAX_LEAD)
        for feed in self._feeds.values():
            feed.consume(batches)
            if arrivals := feed.take_arrivals():
                self._rehearser.warm(arrivals)

    def _wake(self, batches: int) -> None:
        while self._waiting:
            sample = self._waiting[0]
            if sample.batch >= batches and any(feed.arrived < count for feed, count in sample.waits.items()):
                break
            heapq.heappush(self._due, (sample.number, self._waiting.popleft()))

    def _retries(self, batches: int) -> list[Sample]:
        """The earliest first, so that the first batch doesn't wait for the others to take each step."""
        due: list[Sample] = []
        while self._due and len(due) < self._round:
            _, sample = heapq.heappop(self._due)
            if sample.batch < batches or self._is_settled(sample):
                self._finish(sample)
                continue
            for asked in sample.asked:
                rehearsal.allow(asked.key, asked.offset, asked.length)
            due.append(sample)
        return due

    def _play(self, due: list[Sample]) -> None:
        last = self._habits.last
        takes = self._rehearser.play([(sample.index, None if sample.is_check else last) for sample in due])
        for sample, take in zip(due, takes):
            self._review(sample, take)
        for sample in due[len(takes) :]:
            heapq.heappush(self._due, (sample.number, sample))

    def _is_settled(self, sample: Sample) -> bool:
        """By what has been learned while it waited."""
        if sample.is_check or not sample.site:
            return False
        if self._habits.is_random(sample.site):
            return True
        plan = self._habits.plan(sample.site)
        if plan.is_final and plan.more > sample.plan.more:
            last = sample.asked[-1]
            self._ask(
                sample, _extended(last._replace(offset=last.end, length=0), plan.more - sample.plan.more)
            )
        return plan.is_final

    def _may_begin(self, batches: int, due: int) -> bool:
        # At first, all samples miss the same header. One finds the way for the rest.
        if not self._finished and self._is_scouting():
            return False
        size = self._bytes // max(self._finished, 1)
        is_far = len(self._ahead) >= self._lead or len(self._ahead) * size >= _MAX_LEAD_BYTES
        if is_far and self._last_batch > batches + (2 * self._in_flight if self._is_ready else 0):
            return False
        expected = (len(self._waiting) + len(self._due) + due + 1) * size
        return len(self._ahead) < 2 or all(feed.space() > expected for feed in self._feeds.values())

    def _is_scouting(self) -> bool:
        misses = {sample.asked[-1][1:5] for sample in self._waiting if sample.asked}
        return len(self._waiting) > 1 and len(misses) == 1

    def _begin(self, samples: Iterator[Sample], batches: int, limit: int) -> list[Sample]:
        """Takes on more samples. Returns those that must be rehearsed."""
        due: list[Sample] = []
        for _ in range(16 * self._round):
            if len(due) >= limit or not self._may_begin(batches, len(due)):
                break
            sample = next(samples, None)
            self._last_batch = sample.batch if sample else math.inf
            if sample is None:
                break
            self._begun += 1
            if sample.batch < batches:
                continue
            self._ahead.append(sample.batch)
            sample.number = self._begun
            if self._begun >= self._next_check:
                sample.is_check = True
                self._next_check = self._begun + min(_FIRST_CHECK + self._begun // 4, _CHECK_EVERY)
            rule, index = self._rule_for(sample)
            ruled = [line.at(index) for line in rule.lines]
            if ruled and all(wanted.length > 0 for wanted in ruled):  # or it lies in another file
                sample.is_ruled = True
                for wanted in ruled:
                    self._ask(sample, wanted)
                if sample.is_check:
                    self._waiting.append(sample)
                else:
                    self._finish(sample)
            elif sample.is_check or self._idle < _IDLE_PROOF:
                due.append(sample)
        return due

    def _rule_for(self, sample: Sample) -> tuple[Rule, int]:
        try:
            part, index = innermost(self._dataset, sample.index)
            return self._rules[id(part)], operator.index(index)
        except (TypeError, LookupError):
            return Rule(), 0

    def _review(self, sample: Sample, take: Take) -> None:
        sample.takes += 1
        misses = [pair for pair in zip(take.accesses, sites(take.accesses)) if pair[0].missed]
        if take.error:
            self._error = take.error
            self._failed += 1
            self._finish(sample)
            return
        if self._is_random(sample, take, misses[-1][1] if misses else None):
            self._finish(sample)
            return
        if not misses:
            rule, index = self._rule_for(sample)
            self._idle = 0 if sample.asked else self._idle + 1
            if take.is_whole:
                self._habits.learn_ending(take.accesses, sample.asked, sample.misses)
            self._habits.learn(take.accesses, sample.asked, sample.misses)
            rule.learn(index, take.accesses)
            self._finish(sample, take)
            return
        self._idle = 0
        if sample.is_ruled:
            sample.is_ruled = False
            self._rule_for(sample)[0].refute()
        sample.site = misses[-1][1]
        sample.plan = self._habits.plan(sample.site)
        for miss, _ in misses[:-1]:
            self._ask(sample, miss)
        miss = misses[-1][0]
        sample.misses.append(miss)
        if sample.plan.tail:
            self._ask(sample, _tail(miss, sample.plan.tail))
        self._ask(sample, _extended(miss, max(sample.plan.more, _streamed(sample.asked, miss))))
        if (sample.plan.is_final and not sample.is_check) or sample.takes >= _MAX_TAKES:
            self._habits.learn(take.accesses, sample.asked, sample.misses)
            self._finish(sample, take)
        else:
            self._waiting.append(sample)

    def _is_random(self, sample: Sample, take: Take, site: Site | None) -> bool:
        """Whether the take missed at a place that it drew at random, which the real sample won't draw."""
        has_moved = False
        if sample.site:
            has_moved = site == sample.site and not any(overlaps(a, sample.misses[-1]) for a in take.accesses)
            self._habits.learn_retry(sample.site, has_moved)
        if not site or not self._habits.is_random(site) or (sample.is_check and not has_moved):
            return False
        self._random += not sample.asked
        return True

    def _finish(self, sample: Sample, take: Take | None = None) -> None:
        """What it shares with earlier samples is published again, for the mount to keep."""
        for access in take.accesses if take else ():
            if not any(overlaps(access, asked) for asked in sample.asked):
                self._ask(sample, access, is_awaited=False)
        self._finished += 1
        self._bytes += sum(asked.length for asked in sample.asked)

    def _ask(self, sample: Sample, wanted: Access, is_awaited: bool = True) -> None:
        if wanted.length <= 0:
            return
        sample.asked.append(wanted)
        located = self._locate(wanted.path)
        if located is None:
            return
        root, file = located
        if root not in self._feeds:
            self._feeds[root] = Feed(self._new_schedule(root))
            self._feeds[root].schedule.set_rehearser(self._rehearser.pid)
        feed = self._feeds[root]
        feed.add(sample.batch, sample.epoch, file, wanted, is_awaited)
        sample.waits[feed] = feed.length

    def _give_up_if_hopeless(self) -> None:
        is_over = self._last_batch == math.inf and not self._waiting and not self._due
        if (self._failed >= _HOPELESS or is_over) and 2 * self._failed > self._finished:
            raise Hopeless(f"trying its dataset out raised {self._error}", is_spoiled=True)
        if self._random >= _HOPELESS and 4 * self._random > self._finished:
            raise Hopeless("its samples read at places that they draw at random")
        if self._rehearser.restarts > _MAX_RESTARTS + self._finished // 8:
            raise Hopeless("its dataset doesn't recover from a read that fails")


def _extended(access: Access, more: int) -> Access:
    return access._replace(length=min(access.length + more, access.size - access.offset)) if more else access


def _tail(access: Access, length: int) -> Access:
    length = min(length, access.size - access.end)
    return access._replace(offset=access.size - length, length=length)


def _streamed(asked: list[Access], miss: Access) -> int:
    """How much the sample has read in small steps up to this miss. Asking for as much again saves takes."""
    start, steps = miss, 0
    for earlier in reversed(asked):
        if not continues(earlier, start):
            break
        start, steps = earlier, steps + 1
    return miss.offset - start.offset if steps > 1 else 0
