"""The fork of the training process. It runs the sampler ahead, and hands the samples to the `planner` at a pace
that keeps ahead of the readers without taking their processor."""

from __future__ import annotations

import itertools
import math
import signal
import time
from collections import deque
from typing import Any

from .channel import DRAWN, IS_IDLE, IS_READY, PREDICTED, RING, Channel, fingerprint
from .planner import REPEATS, Hopeless, Lessons, Planner, Refuted, Sample
from .rehearser import Rehearser
from .sandbox import Stop
from .schedules import Schedules
from .task import DEADLINE_SECONDS, Batch, Task

_FIRST_ROUND, _ROUND = 16, 48  # rehearsals between two looks at what has arrived
_FIRST_DRAW, _MAX_DRAW, _DRAW_SECONDS = 256, 16384, 0.25  # samples
_FIRST_CHECK, _CHECK_EVERY = 48, 256  # samples, one is a check; the gap grows from the first
_VERDICT_AFTER = 32  # samples, if they have shown no rule
_GIVE_UP_AFTER = 2048  # samples, if none of them reads from a mount
# How many samples are rehearsed ahead of the readers: a few, and as many as they read in this time, and this share
# of all that they have read.
_FIRST_LEAD, _LEAD_SECONDS, _GROWTH = 64, 1, 1 / 8
_MAX_LEAD, _MAX_LEAD_BYTES = 16384, 128 << 20
_REFILL = 0.8  # of the lead, which first falls to that, since a long round costs less than several short ones
_BUSY_LINK_BYTES = 3 << 20
# A waiting sample's next range mustn't land far behind later batches', where the mount's window doesn't reach.
_LEAST_SLEEP, _MOST_SLEEP_IF_WAITING, _MOST_SLEEP = 0.003, 0.03, 0.25
_RANDOM = "its samples draw what they read at random, so that can't be fetched ahead; "
_SEED = "add --seed-samples to mdsfs run, or call mdsfs.install(seed_samples=True)"
_UNSEEDABLE = "--seed-samples can't reach their generator, or it is drawn on for a whole batch"


class Predictor:
    def __init__(self, task: Task, schedules: Schedules, channel: Channel, lessons: Lessons) -> None:
        self._task, self._schedules, self._channel = task, schedules, channel
        self._rehearser = Rehearser(task, schedules.set_rehearser)
        self._planner = Planner(task, schedules, self._rehearser, lessons)
        self._coming: deque[Batch] = deque()  # drawn, and not all begun
        self._place = 0  # in the first of those
        self._next_batch: float = 0  # the first with a sample that is yet to be begun
        self._read = 0  # batches
        self._drawn, self._begun, self._next_check = 0, 0, _FIRST_CHECK  # samples
        self._began_at, self._rehearsal_seconds = time.monotonic(), 0.0
        self._sent: set[str] = set()

    def run(self) -> None:
        try:
            while self._step():
                pass
            self._schedules.finish()
        except Refuted:
            self._channel.send("lessons", self._planner.lessons())
            self._channel.send("refuted", None)
        except Hopeless as error:
            self._channel.send("hopeless", str(error))
        except BaseException as error:
            self._channel.send("failure", str(error) if isinstance(error, OSError) else repr(error))

    def _step(self) -> bool:
        """False once all is published, and the mount needn't be told how far the readers are."""
        signal.alarm(DEADLINE_SECONDS)
        planner, words, progress = self._planner, self._channel.words, (self._begun, self._planner.finished)
        self._read = max(words[DRAWN] + 1 - self._task.in_flight, 0)
        for ranges in self._schedules.ranges.values():
            if arrivals := ranges.follow(self._read):
                self._rehearser.warm(arrivals)
        limit = _ROUND if words[IS_READY] else _FIRST_ROUND
        if not self._list_by_rule():
            self._begin(limit)
        began = time.monotonic()
        count = planner.step(self._read, limit)
        self._rehearsal_seconds += time.monotonic() - began if count and progress[0] else 0
        is_over = self._next_batch == math.inf and not planner.waiting and not planner.due
        self._report(is_over)
        if not words[IS_READY] and (self._read or self._may_release()):
            words[IS_READY] = 1
        if is_over and self._read > planner.last_range_batch:
            return False
        if not count and progress == (self._begun, planner.finished):
            words[IS_IDLE] = 1
            time.sleep(self._time_to_spare())
            words[IS_IDLE] = 0
        return True

    def _may_release(self) -> bool:
        """A worker that waits for a file that is coming loses nothing. In a large one, it would read all around."""
        return self._planner.last_range_batch < 0 or self._frontier() > 0

    def _draw(self, size: int) -> bool:
        """Batches of one epoch with about this many samples, unless some are at hand. Returns whether any are."""
        task, words = self._task, self._channel.words
        # A whole epoch, so that the predictor of a finite sampler can end soon, and give its memory back.
        lead = min((task.length + _MAX_DRAW) * words[PREDICTED] // max(self._drawn, 1), RING // 2)
        if self._coming or self._next_batch == math.inf or words[PREDICTED] - words[DRAWN] > max(lead, 2):
            return bool(self._coming)
        enough, until = self._drawn + size, time.monotonic() + _DRAW_SECONDS
        epoch = task.epoch_of(words[PREDICTED])
        try:
            for number, batch in enumerate(task.batches, words[PREDICTED]):
                words[number % RING], words[PREDICTED] = fingerprint(batch), number + 1
                self._coming.append(Batch(number, epoch, task.indices_of(batch)))
                self._drawn += len(self._coming[-1].indices)
                if self._drawn >= enough or task.epoch_of(number + 1) != epoch or time.monotonic() > until:
                    return True
        except (Exception, Stop) as error:
            raised = f"running its sampler ahead raised {error!r}"
            self._channel.send("failure", str(error) if type(error) is Stop else raised)
        self._task = task._replace(batches=iter(()))
        self._next_batch = self._next_batch if self._coming else math.inf
        return bool(self._coming)

    def _frontier(self) -> float:
        """The first batch that isn't provided for."""
        samples = (sample.batch for sample in itertools.chain(self._planner.due, self._planner.waiting))
        coming = (n for ranges in self._schedules.ranges.values() for n, awaited in ranges.coming if awaited)
        return min(itertools.chain([self._next_batch], samples, coming))

    def _pace(self) -> float:
        return self._read / (time.monotonic() - self._began_at)

    def _time_to_spare(self) -> float:
        """A rehearsal costs less in company than alone, after a sleep."""
        slack = (self._frontier() - self._read - self._task.in_flight) / max(self._pace(), 1)
        age = time.monotonic() - self._began_at  # at first the pace seems far slower than it is
        most = _MOST_SLEEP_IF_WAITING if self._planner.waiting else _MOST_SLEEP
        return max(min(slack / 3, age / 10, most), _LEAST_SLEEP)

    def _room(self, batch: Batch, limit: int) -> int:
        """How many samples may be begun now."""
        planner, waiting, count = self._planner, self._planner.waiting, len(batch.indices)
        if not planner.finished and len(waiting) > 2:
            # At first, all samples may miss the same header, and one finds the way for the rest. And the first
            # batch's next misses mustn't queue behind later samples.
            is_same = waiting[1].misses[-1:] == waiting[-1].misses[-1:] != []
            is_link_busy = len(waiting) * waiting[-1].bytes() >= _BUSY_LINK_BYTES
            if is_same or (is_link_busy and batch.number > self._read):
                return 0
        size = max(planner.bytes // max(planner.finished, 1), 1)
        ahead = (batch.number - self._read) * count + self._place
        lead = _FIRST_LEAD + count * (min(self._pace() * _LEAD_SECONDS, self._read) + self._read * _GROWTH)
        lead = min(lead, _MAX_LEAD, _MAX_LEAD_BYTES / size)
        room = lead - ahead if planner.due or ahead < lead * _REFILL else 0
        if batch.number <= self._read + 2 * self._task.in_flight * self._channel.words[IS_READY]:
            room = count
        for ranges in self._schedules.ranges.values():
            room = min(room, max(ranges.space() // size - len(waiting) - len(planner.due), 2 - ahead))
        return min(math.ceil(room), count - self._place, limit - len(planner.due))

    def _begin(self, limit: int) -> None:
        cost = self._rehearsal_seconds / max(self._begun - len(self._planner.due), 1)  # of each sample
        for _ in range(limit):
            if not self._draw(_FIRST_DRAW):
                return
            batch = self._coming[0]
            # When rehearsing falls behind, it skips to samples that it can still get to before the workers do.
            taken_meanwhile = 0 if self._place else int(2 * cost * len(batch.indices) * self._pace())
            is_late = batch.number < self._read + min(taken_meanwhile, self._task.in_flight)
            for _ in range(0 if is_late else self._room(batch, limit)):
                self._begun += 1
                if is_check := self._begun >= self._next_check:
                    self._next_check = self._begun + min(_FIRST_CHECK + self._begun // 4, _CHECK_EVERY)
                self._planner.begin(Sample(batch, self._place, self._begun, is_check))
                self._place += 1
            if not is_late and self._place < len(batch.indices):
                return
            self._next_batch, self._place = self._coming.popleft().number + 1, 0

    def _has_only_paths(self) -> bool:
        return all(each.rule and not each.rule.lines for each in self._planner.learners.values())

    def _list_by_rule(self) -> bool:
        """Files that a rule gives cost next to nothing, so they are published far ahead, and a draw at a time."""
        planner = self._planner
        if planner.unlisted or not self._has_only_paths():
            return False
        if not self._draw(min(max(self._begun, _FIRST_DRAW), _MAX_DRAW)):
            return True
        last = self._coming[-1]
        indices = list(itertools.chain.from_iterable(batch.indices for batch in self._coming))[self._place :]
        if not planner.list_by_rule(last.epoch, indices):
            return False
        self._coming.clear()
        self._begun, self._next_batch, self._place = self._begun + len(indices), last.number + 1, 0
        if last.indices:
            planner.begin(Sample(last, len(last.indices) - 1, self._begun, True), is_listed=True)
        return True

    def _send_once(self, kind: str, content: Any) -> None:
        if kind not in self._sent:
            self._sent.add(kind)
            self._channel.send(kind, content)

    def _report(self, is_over: bool) -> None:
        planner, learners, sites = self._planner, self._planner.learners.values(), self._planner.sites
        if any(len(sites.moves[site]) >= REPEATS for site in sites.random):
            self._send_once("warning", _RANDOM + (_UNSEEDABLE if self._task.is_seeded else _SEED))
        has_published = self._schedules.schedules or self._schedules.ranges
        if self._drawn and not has_published and (is_over or self._begun >= _GIVE_UP_AFTER):
            reason = "its samples aren't seen to read from an mdsfs mount"
            raise Hopeless(f"rehearsing a sample raised {planner.error}" if planner.error else reason)
        rules = [each.rule for each in learners if each.rule]
        is_ruled = len(rules) == len(learners) > 0
        if is_ruled:
            self._send_once("lessons", planner.lessons())
        is_unruly = planner.finished >= _VERDICT_AFTER and not any(each.candidate for each in learners)
        if planner.has_held and (is_ruled or is_unruly or is_over) and not sites.random:
            sources = ", and from ".join([*dict.fromkeys(str(rule) for rule in rules if rule.patterns)][:3])
            what = f"files from {sources}" if sources else "files by rehearsing dataset[i]"
            if planner.last_range_batch >= 0 and not (sources and self._has_only_paths()):
                what = "ranges by rehearsing dataset[i]"
            self._send_once("method", f"the order by running the sampler ahead, and the {what}")
