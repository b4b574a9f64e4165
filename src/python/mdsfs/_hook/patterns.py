"""Ways to spell a sample's path without calling the dataset, guessed from an example. No I/O.

A pattern is texts and fields in turn, and one that ends in a slash stands for every file in that folder. Patterns
pickle, and hold no reference to a dataset, so that the next epoch's predictor can use them.
"""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Iterator
from typing import Any, Dict, NamedTuple, Tuple, Union

from .._search.names import Field, differing_parts
from .._search.sequences import Column, Reader, spread
from .holdings import held_by

_MAX_HELD = 2000  # objects
_MAX_NAMES = 3

Tables = Dict[Tuple[str, int], Column]  # by their routes from the dataset, and their places there


class Cell(NamedTuple):
    """A part of a sample's value in a column."""

    column: tuple[str, int]
    name: int = 0  # in a path, counted from its end; or all of it
    part: Field | None = None

    def texts(self, tables: Tables, indices: list[Any]) -> list[str]:
        texts = list(map(str, tables[self.column].take(indices)))
        if self.name:
            texts = [("/" * self.name + text).split("/")[-self.name] for text in texts]
        return list(map(self.part.cut, texts)) if self.part else texts

    def __str__(self) -> str:
        """Without the steps that have no name, such as those inside a pandas table."""
        return "dataset" + re.sub(r"(?<=[^0-9])\._.*|\.\d+", "", self.column[0][1:])


class Number(NamedTuple):
    """start + stride × index, filled up with zeros."""

    start: int
    stride: int
    width: int

    def texts(self, tables: Tables, indices: list[Any]) -> list[str]:
        return [str(self.start + self.stride * operator.index(index)).zfill(self.width) for index in indices]

    def __str__(self) -> str:
        return "the index"


Pattern = Tuple[Union[str, Cell, Number], ...]


def spell(pattern: Pattern, tables: Tables, indices: list[Any]) -> list[str]:
    parts = [[p] * len(indices) if isinstance(p, str) else p.texts(tables, indices) for p in pattern if p]
    return parts[0] if len(parts) == 1 else list(map("".join, zip(*parts)))


def tables_of(dataset: Any) -> Tables:
    """The columns that it holds with a row for each sample."""
    reader, length = Reader(), len(dataset) if hasattr(dataset, "__len__") else 0
    tables = {}
    for route, value in itertools.islice(held_by(dataset), 1, _MAX_HELD):
        sequences = (rows for rows in reader.sequences(value) if rows.length == length)
        columns = itertools.chain.from_iterable(map(reader.columns, sequences))
        tables.update({(route, place): each for place, each in enumerate(columns) if each.length == length})
    return tables


def cells_of(tables: Tables) -> Iterator[Cell]:
    """Each column, and the last names in it as a path: whole, and less the words that all rows share."""
    for key, name in itertools.product(tables, range(_MAX_NAMES + 1)):
        texts = Cell(key, name).texts(tables, spread(tables[key].length))
        if len(set(texts)) > 1:
            yield from (Cell(key, name, part) for part in (None, *differing_parts(texts)))


def with_cells(path: str, texts: dict[str, Cell]) -> Iterator[Pattern]:
    """The path with a cell in place of its text; and then with more and more of them, the longest first."""
    present = sorted((text for text in texts if text and text in path), key=len, reverse=True)
    for first in range(len(present)):
        parts: list[Any] = [path]
        for text in present[first:]:
            while places := [at for at, part in enumerate(parts) if isinstance(part, str) and text in part]:
                before, _, after = parts[places[-1]].rpartition(text)
                parts[places[-1] : places[-1] + 1] = before, texts[text], after
                yield tuple(parts)


def with_numbers(path: str, index: int, other_path: str, other_index: int) -> Iterator[Pattern]:
    """The way to both paths from their indices, if there is one."""
    ours, theirs = re.split("([0-9]+)", path), re.split("([0-9]+)", other_path)
    if ours[::2] != theirs[::2]:
        return
    # Two numbers of the same length don't show whether shorter ones are filled up.
    for is_filled in False, True:
        parts: list[Any] = ours[:]
        for place, (our, their) in enumerate(zip(ours, theirs)):
            if our != their:
                stride = (int(our) - int(their)) // (index - other_index)
                parts[place] = Number(int(our) - stride * index, stride, len(our) * is_filled)
        yield tuple(parts)
