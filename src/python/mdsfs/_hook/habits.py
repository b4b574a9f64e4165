"""What a few whole rehearsals teach about the rest, so that those can be cut short or left out. No I/O.

A site is a place in the code that reads: a depth of the stack, and how many earlier accesses of the take had
that depth. An access is new if its sample had to ask for it.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from .rehearsal import Access

PAGE = 4096
_PROOF = 8  # samples
_RULE_EXAMPLES = 24
_MANY_STEPS = 3
_SPARE = 1.25  # how many times the bytes may be fetched, to save a take


def sites(accesses: list[Access]) -> Iterator[tuple[int, int]]:
    seen: dict[int, int] = {}
    for access in accesses:
        seen[access.depth] = count = seen.get(access.depth, -1) + 1
        yield access.depth, count


def overlaps(a: Access, b: Access) -> bool:
    return a.key == b.key and a.offset < b.end and b.offset < a.end


def continues(run: Access, access: Access) -> bool:
    return run.key == access.key and run.offset <= access.offset <= run.end


class Plan(NamedTuple):
    """What to do about a miss."""

    more: int = 0  # bytes to ask for beyond it
    is_final: bool = False  # then the sample needs nothing else


class _Sequel(NamedTuple):
    """What followed one access: a run of accesses that each continue the last, and then maybe others."""

    length: int
    more: int  # bytes of the run beyond the access
    steps: int
    to_the_end: bool  # of the file
    leads_on: bool  # a new access came after the run


class Habits:
    def __init__(self) -> None:
        self._sequels: dict[tuple[int, int], deque[_Sequel]] = {}
        self._plans: dict[tuple[int, int], Plan] = {}
        self._moves: dict[tuple[int, int], deque[bool]] = {}

    def plan(self, site: tuple[int, int]) -> Plan:
        if site not in self._plans:
            self._plans[site] = _plan(self._sequels.get(site, deque()))
        return self._plans[site]

    def is_random(self, site: tuple[int, int]) -> bool:
        """Then no take shows what the real sample will read there."""
        return sum(self._moves.get(site, ())) >= _PROOF - 1

    def learn_retry(self, site: tuple[int, int], has_moved: bool) -> None:
        """A sample that had missed at this site was run again, and may have missed other bytes there."""
        self._moves.setdefault(site, deque(maxlen=_PROOF)).append(has_moved)

    def learn(self, accesses: list[Access], asked: list[Access], is_whole: bool) -> None:
        """From a sample's last take. One that was cut short can only show that a site leads on."""
        is_new = [access.missed or any(overlaps(access, other) for other in asked) for access in accesses]
        last_new = max((i for i, new in enumerate(is_new) if new), default=-1)
        last = end = -1  # of the run that starts at the access after this one
        for i, site in reversed(list(enumerate(sites(accesses)))):
            access = accesses[i]
            if last < 0 or not continues(access, accesses[i + 1]):
                last, end = i, access.end
            end = max(end, access.end)
            if is_new[i] and (is_whole or last_new > last):
                sequel = _Sequel(
                    access.length, end - access.end, last - i, end == access.size, last_new > last
                )
                self._sequels.setdefault(site, deque(maxlen=_PROOF)).append(sequel)
                self._plans.pop(site, None)


def _plan(sequels: deque[_Sequel]) -> Plan:
    if len(sequels) < _PROOF // 2:
        return Plan()
    is_final = len(sequels) == _PROOF and not any(sequel.leads_on for sequel in sequels)
    if all(sequel.to_the_end for sequel in sequels):
        return Plan(1 << 62, is_final)
    most = max(sequel.more for sequel in sequels)
    used = sum(sequel.length + sequel.more for sequel in sequels)
    is_steady = sum(sequel.length + most for sequel in sequels) <= _SPARE * used
    if is_steady or sum(sequel.steps for sequel in sequels) >= _MANY_STEPS * len(sequels):
        return Plan(most, is_final)
    return Plan(min(sequel.more for sequel in sequels))


class Line(NamedTuple):
    """Sample i reads `first`, moved on by i strides."""

    first: Access
    stride: int

    def at(self, index: int) -> Access:
        path, key, size, offset, length, _, _ = self.first
        start = offset + self.stride * index
        return Access(path, key, size, max(start, 0), min(start + length, size) - max(start, 0), 0, True)


class Rule:
    """Fits `offset = a + b * index` to each run of bytes that the samples of one dataset read."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._examples: deque[tuple[int, list[Access]]] = deque(maxlen=_RULE_EXAMPLES)
        self._until_next_fit = self._interval = _PROOF

    def learn(self, index: int, accesses: list[Access]) -> None:
        """From a whole take."""
        self._examples.append((index, _runs(accesses)))
        self._until_next_fit -= 1
        if self._until_next_fit <= 0:
            self._until_next_fit = self._interval
            self._fit()

    def refute(self) -> None:
        if self.lines:
            self.lines = []
            self._until_next_fit = self._interval = 2 * self._interval

    def _fit(self) -> None:
        """A library's caches make some samples read more or less than the others, so the usual shape counts."""
        shapes = [tuple(run.key for run in runs) for _, runs in self._examples]
        usual, count = Counter(shapes).most_common(1)[0]
        examples = [example for example, shape in zip(self._examples, shapes) if shape == usual]
        if 2 * count > len(shapes) and len({index for index, _ in examples}) >= _PROOF - 2:
            lines = [_line([(index, runs[i]) for index, runs in examples]) for i in range(len(usual))]
            if all(lines):
                self.lines = [line for line in lines if line]


def _runs(accesses: list[Access]) -> list[Access]:
    runs: list[Access] = []
    for access in accesses:
        if runs and continues(runs[-1], access):
            runs[-1] = runs[-1]._replace(length=max(runs[-1].end, access.end) - runs[-1].offset)
        else:
            runs.append(access)
    return runs


def _line(examples: list[tuple[int, Access]]) -> Line | None:
    """Reads of a mapping are known only to the page, so a stride fits if it puts them all within one."""
    (low, first), (high, last) = min(examples), max(examples)
    slope, doubt = round((last.offset - first.offset) / (high - low)), min(PAGE // (high - low) + 1, 64)
    inside = [(index, run) for index, run in examples if run.end < run.size] or examples

    def spread(stride: int) -> int:
        starts = [run.offset - stride * index for index, run in examples]
        ends = [run.end - stride * index for index, run in inside]
        return max(max(starts) - min(starts), max(ends) - min(ends))

    stride = min(range(slope - doubt, slope + doubt + 1), key=spread)
    if spread(stride) >= PAGE:
        return None
    start = max(run.offset - stride * index for index, run in examples)
    end = min(run.end - stride * index for index, run in inside)
    if end <= start:
        return None
    return Line(first._replace(offset=start, length=end - start), stride)
