"""What a few whole rehearsals teach about each call site, so that the other rehearsals can be cut short. No I/O."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import NamedTuple

from .trace import MISS, Access, Site, runs_of

_PROOF = 8  # samples
# If many samples read on, _PROOF short ones can come in a row by chance, and rehearsals that then stop can't show the
# mistake. So of the last _HISTORY, at most this share may have read on. A lower share costs Arrow many rehearsals.
_MOST_READING_ON, _HISTORY = 0.25, 64
_MANY_STEPS = 3
# To save a rehearsal, this share of a sample's new bytes may be fetched in vain, and as many as it would read again.
_SPARE = 0.25


class Plan(NamedTuple):
    """What to do about a miss."""

    more: int = 0  # bytes to ask for beyond it
    is_final: bool = False  # then its strand needs nothing else
    is_last: bool = False  # nor reads on, so a rehearsal can stop even if it doesn't miss
    tail: int = 0  # bytes to ask for at the end of its file, where many formats keep an index


UNKNOWN = Plan()


class _Outcome(NamedTuple):
    """What followed one access."""

    more: int  # bytes of its run
    steps: int  # accesses of its run
    to_the_end: bool  # of the file
    tail: int  # the length of a later run to the end of the file
    spare: float  # bytes, for all of the trace


class Sites:
    def __init__(self) -> None:
        self.plans: dict[Site, Plan] = defaultdict(lambda: UNKNOWN)
        self.last: Site | None = None  # after which samples read nothing new, and only compute
        self.strands = 0  # of other threads, in the latest complete trace
        self.random: set[Site] = set()  # where no rehearsal shows what the real sample will read
        # Whether a site went elsewhere each time that its sample was repeated.
        self.moves: dict[Site, deque[bool]] = defaultdict(lambda: deque(maxlen=_PROOF))
        self._outcomes: dict[Site, deque[_Outcome]] = defaultdict(lambda: deque(maxlen=_PROOF))
        # Whether samples went on from a site to a new access in another run, the latest first.
        self._led_on: dict[Site, deque[bool]] = defaultdict(lambda: deque(maxlen=_HISTORY))

    def learn_move(self, site: Site, has_moved: bool) -> None:
        moves = self.moves[site]
        moves.append(has_moved)
        (self.random.add if 2 * sum(moves) > len(moves) else self.random.discard)(site)

    def foreseeable(self, accesses: list[Access]) -> list[Access]:
        """Leaves out what was drawn at random. One memcpy from a mapping may miss many times."""
        depths = {each.site[0] for each in accesses if each.site in self.random and each.outcome == MISS}
        steady = (each for each in accesses if each.site not in self.random)
        return [each for each in steady if each.outcome != MISS or each.site[0] not in depths]

    def learn(
        self, accesses: list[Access], asked: list[Access], misses: list[Access], counted: set[Site]
    ) -> None:
        """A trace that missed can only show that a site leads on. `counted` keeps its sample from counting twice."""
        is_complete = all(access.outcome != MISS for access in accesses)
        strands = {access.strand for access in accesses} - {0}
        self.strands = len(strands) if is_complete else self.strands
        leads_on: dict[Site, bool] = {}  # in any strand
        for strand in strands or (0,):
            own = [access for access in accesses if access.strand in (0, strand)]
            runs, places = runs_of(own)
            spare = sum((a.end - a.offset) * (_SPARE if a.is_new(asked) else 1) for a in own)
            later: list[int] = []  # the run of each new access after this one
            for access, place in zip(own[::-1], places[::-1]):
                if not (is_new := access.is_new(asked)) and access is not own[-1]:
                    continue
                run, others = runs[place], [runs[other] for other in set(later) if other != place]
                tails = [r.end - r.offset for r in others if r.key == run.key and r.end == run.size]
                # A loop over a mapping shows as one access, of which only the first turn has missed.
                ends = [m.end for m in misses if m.site[0] == access.site[0] and m.overlaps(access)]
                more, steps = max(run.end - [*ends, access.end][0], 0), later.count(place)
                outcome = _Outcome(more, steps, run.end == run.size, max([0, *tails]), spare)
                if is_complete or others:
                    self._outcomes[access.site].append(outcome)
                    leads_on[access.site] = leads_on.get(access.site) or bool(others)
                later += [place] * is_new
        for site, has_led_on in leads_on.items():
            if site not in counted:
                self._led_on[site].appendleft(has_led_on)
            if has_led_on:
                counted.add(site)
            self.plans[site] = _plan(self._outcomes[site], list(self._led_on[site]))
        last = next((a.site for a in accesses if self.plans[a.site].is_last and not a.strand), None)
        # One that only an odd sample gets to would never stop the others, so it gives way to theirs, if they have one.
        # A shorter clip still has its depth.
        gives_way = last and self.last and all(a.site[0] != self.last[0] for a in accesses)
        if gives_way or not (self.last and self.plans[self.last].is_last):
            self.last = last


def _plan(outcomes: deque[_Outcome], led_on: list[bool]) -> Plan:
    if len(outcomes) < _PROOF // 2:
        return UNKNOWN
    mores, steps, to_the_end, tails, spare = zip(*outcomes)
    is_final = len(outcomes) == _PROOF and not any(led_on[:_PROOF])
    is_final = is_final and sum(led_on) <= _MOST_READING_ON * len(led_on)
    is_last = is_final and not any(mores)
    if all(to_the_end):
        return Plan(1 << 62, is_final, is_last)
    is_steady = max(mores) * len(mores) - sum(mores) <= sum(spare)
    takes_most = is_steady or sum(steps) >= _MANY_STEPS * len(steps)
    more, tail = max(mores) if takes_most else min(mores), min(max(tails), 2 * min(tails))
    return Plan(more, is_final and takes_most, is_last, tail)
