"""From the names and numbers that a program holds to the paths that it makes of them. Plain logic.

A path here starts with a slash, at the mount's root.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .raw import Value

ANY_FOLDER = "\0"  # in a path: whichever folders lead to a file of the name that follows
_WORD = re.compile(r"[^\W\d_]+|\d+")
_LETTERS, _DIGITS = re.compile(r"[^\W\d_]+"), re.compile(r"\d+")
_FIELD_END = re.compile(r'["\t|]|(?<=\.\w{3})[, ]')  # of a name in a manifest's unparsed line
_MAX_EDGES = 8
_MAX_FOLDER_FIELDS = 3


class Field(NamedTuple):
    """The part of a column's values that goes into a path."""

    column: int
    front: int = 0  # characters to leave out at either end
    back: int = 0
    is_stem: bool = False  # or else: the last name, less its extension
    width: int = 0  # of a number, with zeros

    def cut(self, value: Value) -> str:
        if not isinstance(value, str):
            return "" if value is None else str(value).zfill(self.width)
        if self.is_stem:
            name = _FIELD_END.split(value[value.rfind("/") + 1 :], 1)[0]
            return name.rpartition(".")[0] or name
        return value[self.front : len(value) - self.back]


class Template(NamedTuple):
    """How a sample's values make a path: texts and fields in turn."""

    parts: tuple[str | Field, ...]

    @property
    def fields(self) -> list[Field]:
        return [part for part in self.parts if isinstance(part, Field)]

    def fill(self, columns: dict[int, list[Value]]) -> Iterator[str]:
        filled = (
            map(p.cut, columns[p.column]) if isinstance(p, Field) else itertools.repeat(p) for p in self.parts
        )
        return map("".join, zip(*filled))

    def merit(self) -> tuple[int, ...]:
        """Of two that make the same paths, the higher is likelier to go on doing so."""
        is_exact = not any(part == ANY_FOLDER for part in self.parts)
        return is_exact, len(self.fields), -sum(f.is_stem + f.width + f.back for f in self.fields)


def _splits_word(text: str, at: int) -> bool:
    pair = text[at - 1 : at + 1] if at else ""
    return len(pair) == 2 and (pair.isdigit() or pair.isalpha())


def differing_parts(sample: list[str]) -> list[Field]:
    """What tells one value of column 0 from another, in whole words: all of that, and the name alone."""
    front = len(os.path.commonprefix(sample))
    back = len(os.path.commonprefix([value[front:][::-1] for value in sample]))
    while any(_splits_word(value, front) for value in sample):
        front -= 1
    while any(_splits_word(value, len(value) - back) for value in sample):
        back -= 1
    whole, stem = Field(0, front, back), Field(0, is_stem=True)
    stems = list(map(stem.cut, sample))
    is_same = stems == list(map(whole.cut, sample))
    return [whole] if is_same or len(set(stems)) == 1 else [whole, stem]


def _shape(key: Value) -> object:
    return _LETTERS.sub("a", _DIGITS.sub("0", key)) if isinstance(key, str) else len(str(key))


class Paths:
    """The files that were opened, and each run of words in their paths."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self.spans: dict[Value, list[tuple[int, int, int]]] = {}  # to a path's number, a start and an end
        for number, path in enumerate(paths):
            edges = {edge for word in _WORD.finditer(path) for edge in word.span()}
            # A hash is many words. Only near the end of a path may a value start or end between a letter and a digit.
            edges = {*sorted(edges)[-_MAX_EDGES:], *(e for e in edges if not path[e - 1 : e + 1].isalnum())}
            edges |= {len(path), path.rfind("/") + 1}
            for start, end in itertools.combinations(sorted(edges), 2):
                self.spans.setdefault(path[start:end], []).append((number, start, end))
                if path[start:end].isdecimal():
                    self.spans.setdefault(int(path[start:end]), []).append((number, start, end))
        rare = [
            key
            for key, places in self.spans.items()
            if len({p[0] for p in places}) <= max(len(paths) // 3, 1)
        ]
        self._shapes = set(map(_shape, rare))

    def resemble(self, keys: list[Value]) -> bool:
        """Whether some of these look like what tells the paths apart."""
        return not self._shapes.isdisjoint(map(_shape, keys))

    def templates(self, field: Field, values: list[Value]) -> Iterator[tuple[int, Template]]:
        """Each way in which one sample's values make one of the paths, with the first value in it."""
        value = values[0]
        for number, start, end in self.spans.get(field.cut(value) if isinstance(value, str) else value, ()):
            for before, middle, after in _around(self.paths[number], start, end, field, value):
                for parts in _with_others((before, middle, after), values):
                    yield number, Template(tuple(filter(None, parts)))
                for folder in _folders_above(before, after):
                    yield (
                        number,
                        Template((folder, ANY_FOLDER, before[before.rfind("/") + 1 :], middle, after)),
                    )


def _numbers(column: int, digits: str) -> list[Field]:
    return [Field(column, width=len(digits))] + ([Field(column)] if str(int(digits)) == digits else [])


def _around(path: str, start: int, end: int, field: Field, value: Value) -> list[tuple[str, Field, str]]:
    if not isinstance(value, str):
        return [(path[:start], number, path[end:]) for number in _numbers(0, path[start:end])]
    if field.is_stem:
        return [(path[:start], field, path[end:])]
    # Take as much from the value as fits, since values outside the sample may differ in more.
    more = len(os.path.commonprefix([path[:start][::-1], value[: field.front][::-1]]))
    has_ending = path[end:] == value[len(value) - field.back :]
    wider = Field(0, field.front - more, 0 if has_ending else field.back)
    return [(path[: start - more], wider, "" if has_ending else path[end:])]


def _folders_above(before: str, after: str) -> list[str]:
    """If the value is in the file's name, those in which that name alone may tell the file."""
    slashes = [] if "/" in after else [at for at, letter in enumerate(before) if letter == "/"]
    return [before[: at + 1] for at in slashes[-1 - _MAX_FOLDER_FIELDS : -1]]


def _with_others(parts: tuple[str | Field, ...], values: list[Value]) -> list[tuple[str | Field, ...]]:
    """As it is, and with the sample's other values in place of the words that they equal."""
    variants = [parts]
    for column, value in enumerate(values[1:], 1):
        if value is not None and value != "" and len(variants) < 64:
            variants += [variant for known in variants for variant in _with_field(known, column, value)]
    return variants


def _with_field(
    parts: tuple[str | Field, ...], column: int, value: str | int
) -> Iterator[tuple[str | Field, ...]]:
    for number, text in enumerate(parts):
        if isinstance(text, Field) or str(value) not in text:
            continue
        if isinstance(value, str):
            start = text.rfind(value)
            is_whole = not _splits_word(text, start) and not _splits_word(text, start + len(value))
            found = [(start, start + len(value), Field(column))] if is_whole else []
        else:
            words = [word for word in _WORD.finditer(text) if word[0].isdecimal() and int(word[0]) == value]
            found = [(*word.span(), field) for word in words for field in _numbers(column, word[0])]
        for start, end, field in found:
            yield (*parts[:number], text[:start], field, text[end:], *parts[number + 1 :])
