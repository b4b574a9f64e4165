"""What a sample was seen to open and read. No I/O."""

from __future__ import annotations

from typing import NamedTuple, Tuple

SMALL_FILE = 4 << 20  # up to this size, the mount fetches a file whole
HIT, MISS, GUESS = range(3)  # a guess got another file's bytes
_INTERLEAVED = 4  # runs

# A call site: a place in the code, known by the depth of the C stack, and how often its strand has got there.
Site = Tuple[int, int]


class Access(NamedTuple):
    path: str
    key: int  # names the file, whatever its path
    size: int
    offset: int
    end: int
    outcome: int = HIT
    site: Site = (0, 0)
    # Other threads' accesses come in any order, but those to one file are taken to be one thread's: this is its key.
    strand: int = 0

    @property
    def is_file(self) -> bool:
        """All of one, near enough."""
        return 8 * (self.end - self.offset) >= 7 * self.size

    def at(self, offset: int, end: int) -> Access:
        """Another part of its file."""
        return Access(self.path, self.key, self.size, max(offset, 0), min(end, self.size))

    def overlaps(self, other: Access) -> bool:
        return self.key == other.key and self.offset < other.end and other.offset < self.end

    def covers(self, other: Access, slack: int = 0) -> bool:
        return self.key == other.key and self.offset - slack <= other.offset and other.end <= self.end + slack

    def is_new(self, asked: list[Access]) -> bool:
        """Its sample had to ask for it, so it isn't among what all share, such as a header."""
        return self.outcome != HIT or any(map(self.overlaps, asked))


class Trace(NamedTuple):
    """One rehearsal of one sample."""

    accesses: list[Access]
    is_whole: bool = False  # it wasn't cut short, by a miss or at the last site
    error: str = ""  # that it ended with, then


def runs_of(accesses: list[Access]) -> tuple[list[Access], list[int]]:
    """A run is an access and those that continue it. Gives each as one access, and each access's run."""
    runs: list[Access] = []
    places = []
    for access in accesses:
        place = len(runs)
        for other, run in enumerate(runs[-_INTERLEAVED:], max(place - _INTERLEAVED, 0)):
            place = other if run.key == access.key and run.offset <= access.offset <= run.end else place
        places.append(place)
        if place == len(runs):
            runs.append(access)
        elif access.end > runs[place].end:
            runs[place] = runs[place]._replace(end=access.end)
    return runs, places


def split(accesses: list[Access]) -> tuple[list[str], list[Access]]:
    """The files that were read whole, each once, and the runs in other files."""
    runs = runs_of(accesses)[0]
    files = {run.key: run.path for run in runs if run.is_file}
    return list(files.values()), [run for run in runs if run.key not in files]
