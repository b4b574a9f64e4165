"""From a sample's index to what it will read: by a rule where there is one, and else by rehearsing it.

A sample is rehearsed up to its first miss, which is published. When that has arrived it is rehearsed again, and
gets further: so it walks a B-tree, or a table of offsets. Many samples wait at once, and share the round trips.
Three things save rehearsals, each once it has been right: `sites` tell which miss is a sample's last, a missing
small file is guessed to be like another, and `rules` need no rehearsal at all. Checks keep them honest.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, Dict

from .._libmds import MAX_RANGE
from .rehearser import EXACT, GUESSING, Rehearser, Request
from .rules import PAGE, Learner
from .schedules import Ranges, Schedules
from .sites import UNKNOWN, Sites
from .task import Batch, Task
from .trace import GUESS, HIT, MISS, SMALL_FILE, Access, Site, Trace, split

REPEATS = 2  # samples are repeated at each site, to see whether it draws at random
_IDLE_PROOF = 16  # samples in a row that needed nothing, after which only the checks are rehearsed
_GUESS_PROOF, _MAX_GUESS_ERRORS = 2, 4  # samples
_EXAMPLES = 16  # the first samples are rehearsed even once they have been read, or a quick loop gets no rule
_MAX_REHEARSALS = 64  # of one sample
_MAX_RETRIES = 8  # in a round: they may show that the other samples need none
_MAX_RESTARTS = 256  # of the rehearser, and one more for every eight samples
_NO_GUESSES = "no guesses"
Lessons = Dict[Any, Any]  # by the id of a dataset, what its Learner starts from; and _NO_GUESSES


class Hopeless(Exception):
    """No predictor would do better."""


class Refuted(Exception):
    """A check has failed, so much of the schedule of files may be wrong."""


class Sample:
    learner: Learner  # of the dataset that loads it
    own_index: Any  # in that

    def __init__(self, batch: Batch, place: int, number: int, is_check: bool) -> None:
        self.batch, self.epoch, self.place = batch.number, batch.epoch, place
        self.index = batch.indices[place]
        self.number = number  # in the order in which they were begun
        self.is_check = is_check  # then it is rehearsed to its end, on its real bytes
        self.paths: Sequence[str] | None = None  # its whole files, once they are known
        self.asked: list[Access] = []
        self.waits: dict[Ranges, int] = {}  # for each to have got this far
        self.rehearsals = 0
        self.accesses: list[Access] = []  # its latest trace's
        self.last_misses: list[Access] = []  # one for each strand of that
        self.misses: list[Access] = []  # the same, of all its traces
        self.counted: set[Site] = set()  # the sites that it has read on from
        self.guessed_at: list[Site] = []  # by a trace that got to its end, and is yet to be checked
        self.has_failed = False  # its check, once

    def bytes(self) -> int:
        return sum(asked.end - asked.offset for asked in self.asked)


class Planner:
    def __init__(self, task: Task, schedules: Schedules, rehearser: Rehearser, lessons: Lessons) -> None:
        """`lessons` are an earlier planner's."""
        self.sites = Sites()
        self.learners: dict[int, Learner] = {}  # by the id of the innermost dataset
        self.waiting: deque[Sample] = deque()  # for their ranges to arrive
        self.due: list[Sample] = []  # to be rehearsed
        self.unlisted: deque[Sample] = deque()  # in order, from the first whose files aren't known
        self.finished = self.bytes = 0  # samples, and what they asked for
        self.last_range_batch = -1  # the last that has asked for a part of a large file
        self.has_held = False  # a prediction
        self.error = ""  # the last that a sample ended with
        self._task, self._schedules, self._rehearser, self._lessons = task, schedules, rehearser, lessons
        self._guesses_held: Counter[Site] = Counter()
        self._guess_errors = self._idle = 0

    def lessons(self) -> Lessons:
        return {**self._lessons, **{key: (each.rule, each.failures) for key, each in self.learners.items()}}

    def begin(self, sample: Sample, is_listed: bool = False) -> None:
        sample.learner, sample.own_index = self._learner(sample.index)
        self.unlisted.extend([] if is_listed else [sample])
        if not self._follow_rule(sample):
            if sample.is_check or self._idle < _IDLE_PROOF:
                return self.due.append(sample)
            self._finish(sample, [])

    def list_by_rule(self, epoch: int, indices: list[Any]) -> bool:
        """Publishes the files of all these at once, if rules give them and they read nothing else."""
        groups = [(self.learners.get(id(self._task.dataset)), indices)]
        if not groups[0][0]:
            runs = itertools.groupby(map(self._learner, indices), operator.itemgetter(0))
            groups = [(learner, [index for _, index in run]) for learner, run in runs]
        samples: list[Sequence[str]] = []
        for learner, own in groups:
            if not learner or not learner.rule or learner.rule.lines:
                return False
            samples += learner.paths(learner.rule, own)
        self._schedules.add_samples(epoch, samples)
        return True

    def step(self, batches: int, limit: int) -> int:
        """Rehearses up to `limit` samples, and publishes files. The readers are done with `batches`. Returns how many."""
        while self.waiting:
            sample = self.waiting[0]
            if sample.batch < batches or all(each.arrived >= count for each, count in sample.waits.items()):
                self.due.append(sample)
            elif not self._settle(sample):
                break
            self.waiting.popleft()
        # The earliest first, so that the first batch doesn't wait for the others to take each step.
        self.due.sort(key=operator.attrgetter("number"))
        samples: list[Sample] = []
        retries = 0
        while self.due and len(samples) < limit and retries < _MAX_RETRIES:
            sample = self.due.pop(0)
            if sample.batch < batches and not sample.is_check and sample.number > _EXAMPLES:
                sample.paths = []
            elif not self._settle(sample):
                samples.append(sample)
                retries += sample.rehearsals > 0
        traces = self._rehearser.rehearse(list(map(self._request, samples))) if samples else []
        self.due[:0] = samples[len(traces) :]
        for sample, trace in zip(samples, traces):
            self._review(sample, trace)
        self._publish()
        if self._rehearser.restarts > _MAX_RESTARTS + self.finished // 8:
            raise Hopeless("its dataset doesn't recover from a read that fails")
        return len(traces)

    def _publish(self) -> None:
        known = []
        while self.unlisted and self.unlisted[0].paths is not None:
            known.append(self.unlisted.popleft())
        for epoch, samples in itertools.groupby(known, operator.attrgetter("epoch")):
            self._schedules.add_samples(epoch, [sample.paths for sample in samples if sample.paths])

    def _learner(self, index: Any) -> tuple[Learner, Any]:
        """That of the dataset which loads this index, and its own index."""
        try:
            part, index = self._task.innermost(self._task.dataset, index)
        except (TypeError, LookupError):
            part = self._task.dataset
        if id(part) not in self.learners:
            self.learners[id(part)] = Learner(part, self._schedules.locate, *self._lessons.get(id(part), ()))
        return self.learners[id(part)], index

    def _request(self, sample: Sample) -> Request:
        mode = EXACT if sample.guessed_at or _NO_GUESSES in self._lessons else GUESSING
        last = None if sample.is_check or sample.guessed_at else self.sites.last
        return Request((sample.index, sample.batch, sample.place), sample.asked, mode, last)

    def _follow_rule(self, sample: Sample) -> bool:
        if not (prediction := sample.learner.predict(sample.learner.rule, sample.own_index)):
            return False
        for wanted in prediction.ranges:
            self._ask(sample, wanted)
        self._finish(sample, prediction.paths)
        if sample.is_check:
            self.waiting.append(sample)
        return True

    def _settle(self, sample: Sample) -> bool:
        """Finishes it with no further rehearsal, if what has been learned so far allows that."""
        if sample.is_check or self._follow_rule(sample):
            return not sample.is_check
        plans, lasts = self.sites.plans, sample.last_misses
        if not self._trusts_guess(sample) and (
            not lasts
            or not all(plans[miss.site].is_final for miss in lasts)
            # After a guess it may not be this sample's miss at all.
            or any(access.outcome == GUESS for access in sample.accesses)
            # A rule on trial needs complete traces, and a thread that never started may have more to read.
            or sample.learner.candidate
            or len({access.strand for access in sample.accesses} - {0}) < self.sites.strands
        ):
            return False
        for miss in (miss for miss in lasts if plans[miss.site].more):
            self._ask(sample, miss.at(miss.offset, miss.end + plans[miss.site].more))
        self._finish(sample)
        return True

    def _look_for_draws(self, sample: Sample, trace: Trace) -> None:
        """A failed read may change what a library does next, so only a site that moves twice draws at random."""
        moved = new = {access.site for access in trace.accesses if access.outcome != HIT}
        if trace.error or not any(sample.is_check or len(self.sites.moves[site]) < REPEATS for site in new):
            return
        seen: set[tuple[Site, int, int]] = set()
        for _ in range(2):
            seen.update((access.site, access.key, access.offset) for access in trace.accesses)
            if moved:
                (trace,) = self._rehearser.rehearse([self._request(sample)])
                places = {(access.site, access.key, access.offset) for access in trace.accesses}
                moved = moved & {place[0] for place in places} - {place[0] for place in places & seen}
        for site in new:
            self.sites.learn_move(site, site in moved)

    def _review(self, sample: Sample, trace: Trace) -> None:
        self._look_for_draws(sample, trace)
        accesses = self.sites.foreseeable(trace.accesses) if self.sites.random else trace.accesses
        sample.accesses, sample.rehearsals = accesses, sample.rehearsals + 1
        outcomes = [access.outcome for access in accesses]
        guessed_at = [access.site for access in accesses if access.outcome == GUESS]
        if sample.guessed_at and MISS in outcomes:
            self._stop_guessing(is_refuted=sample.is_check and self._trusts_guess(sample))
        elif sample.guessed_at:
            self._guesses_held.update(sample.guessed_at)
        elif sample.misses or MISS not in outcomes:
            # A second miss counts at once, or the short samples, which end first, would be the whole proof.
            self.sites.learn(accesses, sample.asked, sample.misses, sample.counted)
        sample.guessed_at = [] if MISS in outcomes else guessed_at
        self.error, is_broken = trace.error or self.error, bool(trace.error) and not trace.is_whole
        if guessed_at:
            self._guess_errors += is_broken
            # An offset that came of another file's bytes would be kept by a library's cache, and never checked.
            is_unsafe = any(access.size > SMALL_FILE for access in accesses[outcomes.index(GUESS) :])
            if is_unsafe or self._guess_errors > _MAX_GUESS_ERRORS + self.finished // 8:
                self._stop_guessing(is_refuted=False)
                sample.accesses = accesses[: outcomes.index(GUESS) + 1]
        if not any(outcomes) or (self._trusts_guess(sample) and not sample.is_check and not is_broken):
            self._conclude(sample)
        else:
            self._ask_for_more(sample, is_broken)

    def _ask_for_more(self, sample: Sample, is_broken: bool) -> None:
        self._idle = 0
        sample.last_misses = list({a.strand: a for a in sample.accesses if a.outcome == MISS}.values())
        sample.misses += sample.last_misses
        for access in sample.accesses:
            if access in sample.last_misses:
                plan = self.sites.plans[access.site]
                # Until more is known, as much again as each rehearsal has to read to get here.
                before = (a.end - a.offset for a in sample.accesses if a.key == access.key and not a.outcome)
                more = max(sum(before), PAGE) if plan is UNKNOWN else plan.more
                if plan.tail:
                    self._ask(sample, access.at(max(access.size - plan.tail, access.end), access.size))
                self._ask(sample, access.at(access.offset, access.end + more))
            elif access.outcome != HIT:
                self._ask(sample, access)
        if sample.rehearsals >= _MAX_REHEARSALS:
            self._finish(sample)
        elif is_broken or not self._settle(sample):
            self.waiting.append(sample)

    def _conclude(self, sample: Sample) -> None:
        """From a trace that lacks nothing."""
        learner, index, accesses, asked = sample.learner, sample.own_index, sample.accesses, sample.asked
        prediction = learner.predict(learner.rule, index) if sample.is_check else None
        if prediction and not learner.holds(prediction, accesses, asked):
            if not sample.has_failed:  # the first try may have loaded what all samples share
                sample.has_failed = True
                return self.due.append(sample)
            learner.refute()
            if not prediction.ranges:
                raise Refuted
        is_idle = accesses and not asked and not any(access.is_file for access in accesses)
        self._idle = self._idle + 1 if is_idle else 0
        learner.learn(index, accesses, asked)
        self.has_held |= bool(accesses and (asked or learner.rule))
        self._finish(sample)

    def _trusts_guess(self, sample: Sample) -> bool:
        is_guessed = bool(sample.guessed_at) and _NO_GUESSES not in self._lessons
        return is_guessed and all(self._guesses_held[site] >= _GUESS_PROOF for site in sample.guessed_at)

    def _stop_guessing(self, is_refuted: bool) -> None:
        if _NO_GUESSES not in self._lessons:
            self._lessons[_NO_GUESSES] = True
            self._rehearser.restart()
        if is_refuted:
            raise Refuted

    def _finish(self, sample: Sample, paths: Sequence[str] | None = None) -> None:
        """Without `paths`, by its trace. Ranges that it shares with others are published again, to be kept."""
        if paths is None:
            paths, runs = split(sample.accesses)
            for access in sample.accesses if runs else ():
                if not access.is_file and not access.is_new(sample.asked):
                    self._ask(sample, access, is_awaited=False)
        if sample.paths is None:
            sample.paths = paths
            self.finished += 1
            self.bytes += sample.bytes()

    def _ask(self, sample: Sample, wanted: Access, is_awaited: bool = True) -> None:
        if wanted.offset >= wanted.end or any(asked.covers(wanted) for asked in sample.asked):
            return
        if wanted.end - wanted.offset > MAX_RANGE:
            wanted = wanted.at(wanted.offset, wanted.offset + MAX_RANGE)
        if ranges := self._schedules.add_range(sample.batch, sample.epoch, wanted, is_awaited):
            sample.asked.append(wanted)
            sample.waits[ranges] = ranges.length
            if wanted.size > SMALL_FILE and sample.paths is None:
                self.last_range_batch = max(self.last_range_batch, sample.batch)
