"""What a few whole rehearsals teach about the rest, so that those can be cut short or left out. No I/O.

An access is new if its sample had to ask for it. A run is an access and those that continue it.
"""

from __future__ import annotations

import mmap
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from .rehearsal import Access, Site

PAGE = mmap.PAGESIZE
_SECTOR = 512
_PROOF = 8  # samples
_FIRST_PROOF_OF_LAST = 3
_RULE_EXAMPLES = 24
_MANY_STEPS = 3
_INTERLEAVED = 4  # runs
_SPARE = 1.25  # how many times a sample's bytes may be fetched, to save a take


def sites(accesses: list[Access]) -> Iterator[Site]:
    seen: dict[int, int] = {}
    for access in accesses:
        seen[access.depth] = count = seen.get(access.depth, -1) + 1
        yield Site(access.depth, count)


def overlaps(a: Access, b: Access) -> bool:
    return a.key == b.key and -a.length < a.offset - b.offset < b.length


def continues(run: Access, access: Access) -> bool:
    return run.key == access.key and run.offset <= access.offset <= run.end


class Plan(NamedTuple):
    """What to do about a miss."""

    more: int = 0  # bytes to ask for beyond it
    is_final: bool = False  # then the sample needs nothing else
    tail: int = 0  # bytes to ask for at the end of its file, where many formats keep an index


class _Sequel(NamedTuple):
    """What followed one access."""

    more: int  # bytes of its run
    steps: int  # accesses of its run
    to_the_end: bool  # of the file
    tail: int  # the length of a later run to the end of the file
    leads_on: bool  # to a new access in another run
    used: int  # new bytes, in all of the take


class Habits:
    def __init__(self) -> None:
        self.last: Site | None = None  # after which samples read nothing new, and only compute
        self._ending: Site | None = None  # the same, as far as the latest whole takes agree
        self._agreements = 0
        self._proof_of_last = _FIRST_PROOF_OF_LAST
        self._sequels: dict[Site, deque[_Sequel]] = {}
        self._plans: dict[Site, Plan] = {}
        self._moves: dict[Site, deque[bool]] = {}

    def plan(self, site: Site) -> Plan:
        if site not in self._plans:
            self._plans[site] = _plan(self._sequels.get(site, deque()))
        return self._plans[site]

    def is_random(self, site: Site) -> bool:
        """Then no take shows what the real sample will read there."""
        return sum(self._moves.get(site, ())) >= _PROOF - 1

    def learn_retry(self, site: Site, has_moved: bool) -> None:
        """A sample that had missed at this site was run again, and may have missed other bytes there."""
        self._moves.setdefault(site, deque(maxlen=_PROOF)).append(has_moved)

    def learn_ending(self, accesses: list[Access], asked: list[Access], misses: list[Access]) -> None:
        """From a whole take, and what its sample had asked for and missed."""
        found = list(sites(accesses))

        def is_last(site: Site) -> bool:
            access, *later = accesses[found.index(site) :]
            # A loop over a mapping shows as one access, which would be stopped after its first turn.
            is_loop = _first_part(access, misses).end < access.end
            return not is_loop and not any(overlaps(a, other) for a in later for other in asked)

        if self.last and self.last in found and not is_last(self.last):
            self.last = None
            self._proof_of_last *= 2
        if not self._ending or self._ending not in found or not is_last(self._ending):
            self._ending, self._agreements = found[-1] if found and is_last(found[-1]) else None, 0
        self._agreements += 1
        if self._ending and self._agreements >= self._proof_of_last:
            self.last = self._ending

    def learn(self, accesses: list[Access], asked: list[Access], misses: list[Access]) -> None:
        """From a sample's last take. One that missed can only show that a site leads on."""
        is_complete = not any(access.missed for access in accesses)
        if not is_complete and len(misses) == 1:
            return
        is_new = [access.missed or any(overlaps(access, other) for other in asked) for access in accesses]
        used = sum(access.length for access, new in zip(accesses, is_new) if new)
        runs, places = _runs(accesses)
        steps: Counter[int] = Counter()
        new_runs: set[int] = set()  # of the accesses after this one
        tails: dict[int, int] = {}  # by file, the one of those that reaches its end
        for access, site, place, new in reversed(list(zip(accesses, sites(accesses), places, is_new))):
            run, tail = runs[place], tails.get(access.key, place)
            leads_on = len(new_runs) > (place in new_runs)
            if new and (is_complete or leads_on):
                more = run.end - _first_part(access, misses).end
                tail = runs[tail].length if tail != place else 0
                sequel = _Sequel(more, steps[place], run.end == run.size, tail, leads_on, used)
                self._sequels.setdefault(site, deque(maxlen=_PROOF)).append(sequel)
                self._plans.pop(site, None)
            steps[place] += 1
            if new:
                new_runs.add(place)
            if new and run.end == run.size:
                tails[access.key] = place


def _first_part(access: Access, misses: list[Access]) -> Access:
    return next((miss for miss in misses if miss.depth == access.depth and overlaps(miss, access)), access)


def _plan(sequels: deque[_Sequel]) -> Plan:
    if len(sequels) < _PROOF // 2:
        return Plan(PAGE)  # costs next to nothing, and buffered readers often go a little further
    is_final = len(sequels) == _PROOF and not any(sequel.leads_on for sequel in sequels)
    if all(sequel.to_the_end for sequel in sequels):
        return Plan(1 << 62, is_final)
    tails = sorted(sequel.tail for sequel in sequels)
    tail = min(tails[-1], 2 * tails[0])
    most = max(sequel.more for sequel in sequels)
    spare = sum(most - sequel.more for sequel in sequels)
    is_steady = spare <= (_SPARE - 1) * sum(sequel.used for sequel in sequels)
    if is_steady or sum(sequel.steps for sequel in sequels) >= _MANY_STEPS * len(sequels):
        return Plan(most, is_final, tail)
    return Plan(min(sequel.more for sequel in sequels), False, tail)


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
        """From a take that missed nothing."""
        self._examples.append((index, _runs(accesses)[0]))
        self._until_next_fit -= 1
        if self._until_next_fit <= 0:
            self._until_next_fit = self._interval
            self._fit()

    def refute(self) -> None:
        if self.lines:
            self.lines = []
            self._until_next_fit = self._interval = 2 * self._interval

    def _fit(self) -> None:
        """A library's caches make some samples read more or less than the others, so the usual shape counts.

        But one that keeps reading more is loading an index, which no rule would foresee.
        """
        shapes = [tuple(run.key for run in runs) for _, runs in self._examples]
        usual, count = Counter(shapes).most_common(1)[0]
        examples = [example for example, shape in zip(self._examples, shapes) if shape == usual]
        is_settled = all(len(shape) <= len(usual) for shape in shapes[2 - _PROOF :])
        if is_settled and 2 * count > len(shapes) and len({index for index, _ in examples}) >= _PROOF - 2:
            lines = [_line([(index, runs[i]) for index, runs in examples]) for i in range(len(usual))]
            if all(lines):
                self.lines = [line for line in lines if line]


def _runs(accesses: list[Access]) -> tuple[list[Access], list[int]]:
    """Each as one access, and the place among them of each access."""
    runs: list[Access] = []
    places = []
    for access in accesses:
        latest = range(len(runs))[: -_INTERLEAVED - 1 : -1]
        place = next((place for place in latest if continues(runs[place], access)), len(runs))
        places.append(place)
        if place == len(runs):
            runs.append(access)
        elif access.end > runs[place].end:
            runs[place] = runs[place]._replace(length=access.end - runs[place].offset)
    return runs, places


def _line(examples: list[tuple[int, Access]]) -> Line | None:
    """Reads of a mapping, or through a buffer, are known only to the page: a stride need only put them within one."""
    (low, first), (high, last) = min(examples), max(examples)
    slope, doubt = round((last.offset - first.offset) / (high - low)), min(PAGE // (high - low) + 1, 64)
    inside = [(index, run) for index, run in examples if run.end < run.size] or examples

    def spread(stride: int) -> int:
        starts = [run.offset - stride * index for index, run in examples]
        ends = [run.end - stride * index for index, run in inside]
        return max(max(starts) - min(starts), max(ends) - min(ends))

    stride = min(range(slope - doubt, slope + doubt + 1), key=spread)
    is_exact = any(run.offset % _SECTOR and run.end % _SECTOR for _, run in inside)
    if spread(stride) >= (1 if is_exact else PAGE):
        return None
    start = max(run.offset - stride * index for index, run in examples)
    end = min(run.end - stride * index for index, run in inside)
    if end <= start:
        return None
    return Line(first._replace(offset=start, length=end - start), stride)
