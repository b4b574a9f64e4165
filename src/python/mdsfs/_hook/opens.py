"""Sees which files in a mount `dataset[index]` opens. For the forked child only."""

from __future__ import annotations

from typing import Any

from . import rehearsal
from .rehearsal import SMALL_FILE, Access, Mode


class LargeFiles(Exception):
    """The samples open large files, of which they may read only parts."""


class Opens:
    def __init__(self) -> None:
        self.error = ""  # the last that a dataset raised
        self.has_played = False
        self.refuses_large = True

    def first(self, dataset: Any, index: Any) -> Access | None:
        """Stops the dataset as it opens the file, so nothing is read or decoded."""
        return next(iter(self._play(dataset, index, Mode.FIRST_OPEN)), None)

    def all(self, dataset: Any, index: Any) -> list[Access]:
        """Really loads the sample, unless it comes to a large file."""
        return list({opened.key: opened for opened in self._play(dataset, index, Mode.ALL_OPENS)}.values())

    def ignore(self, opened: Access, ignored: bool = True) -> None:
        """From now on this file, which belongs to no one sample, really opens and isn't reported."""
        for offset in 0, rehearsal.IGNORED:
            rehearsal.allow(opened.key, offset, 1, ignored)

    def refuse_if_large(self, samples: list[list[Access]]) -> None:
        large = sum(any(opened.size > SMALL_FILE for opened in sample) for sample in samples)
        if self.refuses_large and 2 * large > len(samples):
            raise LargeFiles

    def _play(self, dataset: Any, index: Any, mode: Mode) -> list[Access]:
        if not self.has_played:
            rehearsal.watch_opens()
            self.has_played = True
        take = rehearsal.play(dataset, index, mode)
        self.error = take.error or self.error
        return take.accesses
