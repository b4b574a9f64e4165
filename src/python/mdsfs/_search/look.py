"""One look at the program's memory, from the files that it has opened to those that it will."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from . import memory
from .orders import Matcher, Queues
from .sequences import Column, Reader

LEAD = 4096  # samples that one look gives
_TURN_SECONDS = 0.4


class Question(NamedTuple):
    paths: list[str]  # in the order of their opens
    new: set[int]  # an answer must explain one of these
    are_large: bool = False
    seconds: float = 0.02  # of processor time, at most
    whole_heap: bool = False
    near: int = 0  # a position to try


class Answer(NamedTuple):
    """Holds nothing of the program's."""

    samples: list[tuple[str, ...]]  # each one's paths, from the first that was opened
    explained: frozenset[int]
    end: int  # the position of the last
    may_go_on: bool
    origin: str
    streams: tuple[int, ...] = ()  # if several orders take turns in it, that of each sample


def _is_loading_by_index() -> bool:
    """Then its large files are the hook's, which learns the parts of them that are read."""
    fetchers = (frame.f_code for frame in memory.frames() if frame.f_code.co_name == "fetch")
    return any(
        c.co_filename.endswith("_utils/fetch.py") and "__getitems__" in c.co_names + c.co_consts
        for c in fetchers
    )


def _answer(question: Question, queues: Queues, latest: float) -> list[Answer]:
    def for_share(share: float) -> Callable[[], bool]:
        deadline = time.thread_time() + share * question.seconds
        return lambda: time.thread_time() < deadline and time.monotonic() < latest

    if question.are_large and _is_loading_by_index():
        return []
    walk = memory.Walk(memory.roots(question.whole_heap), for_share(1 / 4))
    has_time, reader = for_share(1 / 4), Reader()
    # Of the many that libraries hold, most are short.
    sequences = sorted(walk.sequences, key=lambda s: -min(s.length, 256) - 256 * bool(s.places))
    columns: list[Column] = []
    for sequence in itertools.chain(sequences, reader.looked_up(columns, sequences)):
        if not has_time():
            break
        with contextlib.suppress(Exception):
            columns += reader.columns(sequence)
    matcher = Matcher(question.paths, question.new, question.are_large, for_share(1 / 2))
    answers = []
    for find in matcher.find(columns, [question.near, *walk.counters], queues):
        kind = "names" if isinstance(find.order.table.sample[0], str) else "numbers"
        origin = f"{find.order.table.length:,} {kind}" + (", through indices" if find.order.indices else "")
        may_go_on = len(find.positions) > LEAD or find.order.first.sequence.is_queue
        answers.append(
            Answer(find.samples(LEAD), find.explained, find.positions[:LEAD][-1], may_go_on, origin)
        )
    return answers


def look(question: Question, queues: Queues) -> list[Answer]:
    """The best first. From any thread but those that are to be looked at."""
    turn = max(_TURN_SECONDS, 10 * question.seconds)
    with memory.alone(turn):
        try:
            # On a crowded machine it gives up in time, rather than let the program run while it holds anything.
            return _answer(question, queues, time.monotonic() + turn * 3 / 4)
        except (LookupError, RuntimeError, ValueError):
            return []  # the process was stopped for longer, and then changed what was being read
