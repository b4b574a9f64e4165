"""Decides when to look, within a share of the program's time, and keeps the schedules of what was found."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time

from .._libmds import COMPANION, Schedule
from .._rank import own_rank
from .files import Files
from .look import LEAD, Answer, Question, look
from .opens import ANNOUNCED, LARGE, MISSED, OF_CHILD, Log
from .orders import SHORT, Queues

# A quick look starts from the threads' variables. A wide one also goes through a large heap, and reads further.
_QUICK_SECONDS, _WIDE_SECONDS = 0.02, 0.08
_QUICK_FAILURES = 3  # before a wide one
# Of either kind, those that find nothing may take this share of the time; and the quick ones a little at once.
_SHARE, _FIRST_SECONDS = 0.002, 0.03
_HEAP_SECONDS = 2e-8  # to go through the heap, for each block of memory in it
_KIND = LARGE | OF_CHILD
_LEAST_MISSES = {0: 3, LARGE: 1, OF_CHILD: 12, LARGE | OF_CHILD: 3}  # each child first looks for itself
_CLUES = 24
_DUE_SHARDS = 3
_MAX_PATIENCE = 4  # steps, while shards are being opened together
_FOUND_SHARE = 1 / 3  # of a look that finds shards, which prove it right only long afterwards
_MAX_FEEDS = 8
_STALE_SECONDS = 1


def _heap_seconds() -> float:
    return sys.getallocatedblocks() * _HEAP_SECONDS


class Budget:
    """The processor time for looks that don't pay for themselves."""

    def __init__(self, since: float, credit: float = 0) -> None:
        self._since, self._credit, self._spent = since, credit, 0.0

    def left(self) -> float:
        return self._credit + _SHARE * (time.monotonic() - self._since) - self._spent

    def spend(self, seconds: float) -> None:
        self._spent += seconds

    def forgive(self) -> None:
        self._spent = 0

    def covers_heap(self) -> bool:
        return _heap_seconds() < self.left() + _WIDE_SECONDS


class Feed:
    """One order's schedule."""

    def __init__(self, files: Files, name: str, answer: Answer, are_large: bool, epoch: int) -> None:
        self.name, self.are_large = name, are_large
        self.made_at = self.moved_at = time.monotonic()
        self.rank, world_size = own_rank()
        self.last: list[str] = []  # the paths that it ends with
        self._shards: dict[int, list[int]] = {}  # if they are large, those of each stream that are to come
        self.opened: set[int] = set()  # and those that have come
        self.first: set[int] = set()  # readers may have been waiting for these as it was found
        self.end, self.may_go_on = answer.end, answer.may_go_on
        self.added = self._position = 0
        self._has_held = False
        self._files = files
        origin = f"found in memory: {answer.origin}"
        self.schedule = Schedule(files.root, name, origin, self.rank, world_size, os.getpid())
        self.schedule.begin_epoch(epoch)

    def add(self, answer: Answer, known: list[str]) -> bool:
        """Adds all but the `known` paths. Returns whether that was anything."""
        passed, entries = set(map(self._files.number, known)), []
        for sample, stream in zip(answer.samples, answer.streams or itertools.repeat(0)):
            files = [f for f in map(self._files.number, sample) if f is not None and f not in passed]
            entries += files[:1] + [file | COMPANION for file in files[1:]]
            self._shards.setdefault(stream, []).extend(files if self.are_large else ())
        self.added, self.end, self.may_go_on = len(entries), answer.end, answer.may_go_on and bool(entries)
        self.last = [self._files.path(entry & ~COMPANION) for entry in entries[-_CLUES:]]
        self.first = self.first or {entry & ~COMPANION for entry in entries[:SHORT]}
        if entries:
            self.schedule.append(entries)
            self.schedule.publish()
        return bool(entries)

    def foresaw(self, shard: int) -> bool | None:
        """Whether it comes about when it should; None if it isn't in this order."""
        for stream in self._shards.values():
            if shard in stream:
                is_due = stream.index(shard) < _DUE_SHARDS
                stream.remove(shard)
                self.opened.add(shard)
                return is_due
        return None

    def has_moved(self) -> bool:
        before, self._position = self._position, self.schedule.position
        if self._position != before:
            self.moved_at = time.monotonic()
        return self._position != before

    def has_just_held(self) -> bool:
        """True once, when more of it has been read than chance would explain."""
        had_held = self._has_held
        self._has_held |= self._position > (1 if self.are_large else min(SHORT, self.added // 2))
        return self._has_held and not had_held

    @property
    def is_followed(self) -> bool:
        return self._position > 0

    @property
    def runs_low(self) -> bool:
        return (
            self.may_go_on
            and self.is_followed
            and self.schedule.length - self._position < self.added * 3 // 4
        )


class Mount:
    """The search for the orders of one mount's files."""

    def __init__(self, log: Log, quick: Budget, wide: Budget) -> None:
        self._log, self._quick, self._wide, self._files = log, quick, wide, Files(log.mount_point)
        self._opens: list[tuple[int, int]] = []  # with MISSED only while no look has explained it
        self._feeds: list[Feed] = []
        self._queues = Queues()
        self._failures = self._epoch = 0
        self._misses = self._patience = 0  # since the last look

    def step(self) -> bool:
        """Returns whether readers are following an order, or in need of one."""
        is_opening = bool(self._log.opens)
        self._take_opens()
        has_moved = [feed.has_moved() for feed in self._feeds]
        for feed in self._feeds:
            # An order that is followed pays for the looks that led to it.
            if feed.has_just_held():
                self._quick.forgive()
                self._wide.forgive()
            if feed.runs_low:
                self._extend(feed)
        clues = self._clues()
        are_large = bool(clues and clues[-1][1] & LARGE)
        # One large file may be all that there is, as of a checkpoint; but not beside shards that were found.
        are_several = len(dict(clues)) > 1 or any(feed.are_large for feed in self._feeds)
        is_overdue = self._failures >= (1 if are_large else _QUICK_FAILURES) and are_several
        budget = self._wide if is_overdue and self._wide.left() > 0 else self._quick
        # The same look at the same few opens would fail again. A wider one needn't wait for the next shard.
        needed = min(self._failures, 1) if are_large else min(2 * self._failures, 8)
        is_wider = are_large and budget is self._wide and self._failures == 1
        if not clues or (self._misses < needed and not is_wider):
            return any(has_moved)
        self._patience += 1
        if budget.left() > 0 and not (are_large and is_opening and self._patience <= _MAX_PATIENCE):
            self._search(clues, are_large, budget)
        return True

    def _take_opens(self) -> None:
        new, self._log.opens = self._log.opens, []
        self._misses += sum(flags & MISSED for _, flags in new)
        # Once any is missed, a shard that some other guess had brought needs explaining too.
        new = [
            (file, flags | MISSED if flags & (LARGE | ANNOUNCED) == LARGE else flags) for file, flags in new
        ]
        self._opens = (self._opens + new)[-4 * _CLUES :]
        for feed in list(self._feeds) if new else ():
            verdicts = {file: feed.foresaw(file) for file in dict(new)}
            # A library that peeks into the first shard has a loop over them too, which it never finishes.
            if False in verdicts.values():
                self._drop(feed)
                self._opens = [(file, flags | MISSED * (file in feed.opened)) for file, flags in self._opens]
            elif feed.are_large:
                self._settle({file for file, held in verdicts.items() if held})
            elif time.monotonic() - feed.made_at < _STALE_SECONDS:
                self._settle(feed.first)

    def _settle(self, explained: set[int]) -> None:
        self._opens = [(file, flags & ~MISSED if file in explained else flags) for file, flags in self._opens]

    def _clues(self) -> list[tuple[int, int]]:
        """The opens like the last that was missed, if enough were missed since anything else announced one."""
        kind = next((flags & _KIND for _, flags in reversed(self._opens) if flags & MISSED), 0)
        opens = [(file, flags) for file, flags in self._opens if flags & _KIND == kind]
        opens = list(itertools.dropwhile(lambda entry: not entry[1] & MISSED, opens))  # those were explained
        since = itertools.takewhile(lambda entry: not entry[1] & ANNOUNCED, reversed(opens))
        # Of a loader's workers we couldn't tell whether they read all of a large file.
        if kind == LARGE | OF_CHILD and "torch.utils.data.dataloader" in sys.modules:
            return []
        return (
            opens[-_CLUES:]
            if len({file for file, flags in since if flags & MISSED}) >= _LEAST_MISSES[kind]
            else []
        )

    def _search(self, clues: list[tuple[int, int]], are_large: bool, budget: Budget) -> None:
        began, self._misses, self._patience = time.thread_time(), 0, 0
        files = list(dict.fromkeys(file for file, _ in clues))
        missed = {file for file, flags in clues if flags & MISSED}
        question = Question(
            paths=list(map(self._files.path, files)),
            new={number for number, file in enumerate(files) if file in missed},
            are_large=are_large,
            seconds=_WIDE_SECONDS if budget is self._wide else _QUICK_SECONDS,
            whole_heap=budget.covers_heap() if budget is self._wide else _heap_seconds() < _QUICK_SECONDS / 5,
        )
        self._drop_stale(are_large)
        answers = look(question, self._queues)
        # Shards that are read side by side go in one schedule, in turns.
        answers = [_in_turns(answers)] if are_large and answers else answers[:_MAX_FEEDS]
        answers = [answer for answer in answers if self._publish(answer, question)]
        self._settle({files[number] for answer in answers for number in answer.explained})
        is_found = any(are_large or len(answer.samples) >= SHORT for answer in answers)
        self._failures = 0 if is_found else self._failures + 1
        budget.spend((time.thread_time() - began) * (_FOUND_SHARE if are_large and is_found else 1))

    def _publish(self, answer: Answer, question: Question) -> bool:
        if len(self._feeds) >= _MAX_FEEDS:
            self._drop(min(self._feeds, key=lambda feed: feed.moved_at))
        names = (f"search:{os.getpid()}:{number}" for number in itertools.count())
        name = next(name for name in names if all(name != feed.name for feed in self._feeds))
        feed = Feed(self._files, name, answer, question.are_large, self._epoch)
        if feed.add(answer, question.paths):
            self._feeds.append(feed)
        return feed in self._feeds

    def _extend(self, feed: Feed) -> None:
        """Nothing of the program's is held between looks, so the order is found again from its last entries."""
        if feed.added < LEAD // 2 and self._quick.left() <= 0:
            return
        began = time.thread_time()
        question = Question(
            feed.last, set(range(len(feed.last))), feed.are_large, _WIDE_SECONDS, near=feed.end
        )
        answers = look(question, Queues())
        if not answers and self._wide.covers_heap():
            answers = look(question._replace(whole_heap=True), Queues())
        feed.may_go_on = bool(answers) and feed.add(answers[0], feed.last) and feed.may_go_on
        if not answers or feed.added < LEAD // 2:
            self._quick.spend(time.thread_time() - began)

    def _drop_stale(self, are_large: bool) -> None:
        """Drops the orders that readers have finished or left."""
        feeds = [feed for feed in self._feeds if feed.are_large == are_large]
        stale = [
            feed
            for feed in feeds
            if feed.schedule.position >= feed.schedule.length
            or (not are_large and time.monotonic() - feed.moved_at > _STALE_SECONDS)
        ]
        self._epoch += any(feed.is_followed for feed in stale) and len(stale) == len(feeds)
        for feed in stale:
            self._drop(feed)

    def _drop(self, feed: Feed) -> None:
        self._feeds.remove(feed)
        self._files.root.withdraw(feed.rank, feed.name)


def _in_turns(answers: list[Answer]) -> Answer:
    turns = itertools.zip_longest(
        *(answer.samples for answer in sorted(answers, key=lambda a: min(a.explained)))
    )
    streams, samples = zip(*(pair for turn in turns for pair in enumerate(turn) if pair[1]))
    return answers[0]._replace(
        samples=list(samples),
        streams=streams,
        explained=frozenset().union(*(answer.explained for answer in answers)),
    )


class Searcher:
    def __init__(self, since: float) -> None:
        """The program has run `since` this time."""
        self._budgets = Budget(since, _FIRST_SECONDS), Budget(since)
        self._mounts: dict[Log, Mount] = {}

    def rest_seconds(self) -> float:
        """Until it can afford another look."""
        return -self._budgets[0].left() / _SHARE

    def step(self, missed: list[Log]) -> bool:
        """Returns whether there is reason to come back soon."""
        for log in missed:
            if log not in self._mounts:
                with contextlib.suppress(OSError):
                    self._mounts[log] = Mount(log, *self._budgets)
        is_active = bool(missed)
        for log, mount in list(self._mounts.items()):
            try:
                is_active |= mount.step()
            except OSError:  # the mount has ended
                del self._mounts[log]
        return is_active
