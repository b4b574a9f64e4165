"""Reads containers as columns of names and numbers, without running any of the program's code.

Nothing here may give up Python's lock, as indexing a tensor does, or an array by a list.
"""

from __future__ import annotations

import bisect
import gc
import os
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice
from types import ModuleType
from typing import Any

from . import raw
from .raw import MAX_NAME, Value

_SAMPLES = 16
_MAX_FIELDS, _MAX_DEPTH = 24, 3  # of a record
_MAX_UNINDEXED = 1 << 16  # items of a dict or a set, which can only be read from the start
_MAX_COLUMNS = 64
_MAX_UNEVEN = 4096  # batches


def spread(length: int) -> list[int]:
    """Some positions, from the first to the last. They are unevenly apart, since data has periods."""
    if length <= _SAMPLES:
        return list(range(length))
    return sorted({0, length - 1, *(int(length * (k * 0.6180339887 % 1)) for k in range(_SAMPLES))})


class Sequence:
    """One container's items, or one column of an array or a table."""

    def __init__(self, container: Any, length: int, take: Callable[[list[int]], list[Any]]) -> None:
        self.identity = id(container)
        self.length = length
        self.take = take  # the items at these positions
        self.as_dict = container if issubclass(type(container), dict) else None
        self.places: list[int] = []  # where its iterators will go on
        self.is_queue = issubclass(type(container), deque)  # more may be added
        self.may_shrink = self.is_queue or type(container) is list


class Column:
    """One field of a sequence's items. `key` is the same in the next walk."""

    def __init__(self, sequence: Sequence, field: Any, take: Callable[[list[int]], list[Value]]) -> None:
        self.sequence, self.length, self.take = sequence, sequence.length, take
        self.key = sequence.identity, field
        self.sample = [value for value in take(spread(self.length)) if value is not None]

    def of_values(self, values: list[Value]) -> Column:
        """Values that this column once had. They share its sample, so that they are cut in the same way."""
        sequence = _by_item(values, len(values), list.__getitem__)
        column = Column(sequence, None, sequence.take)
        column.sample = self.sample
        return column


def _library_type(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    return vars(found).get(name) if type(found) is ModuleType else None


def _is_a(kind: type, base: Any) -> bool:
    return base is not None and type.__subclasscheck__(base, kind)


def _from_start(container: Any, iterate: Callable[[Any], Iterator[Any]], length: int) -> Sequence:
    def take(positions: list[int]) -> list[Any]:
        items = list(islice(iterate(container), max(positions, default=0) + 1))
        return [items[position] for position in positions]

    return Sequence(container, min(length, _MAX_UNINDEXED), take)


def _by_item(container: Any, length: int, get: Callable[[Any, int], Any]) -> Sequence:
    return Sequence(container, length, lambda positions: [get(container, p) for p in positions])


class Reader:
    """For one walk. Libraries are used only if the program has imported them."""

    def __init__(self) -> None:
        self._ndarray, self._integer = _library_type("numpy", "ndarray"), _library_type("numpy", "integer")
        self._tensor = _library_type("torch", "Tensor")
        self._arrow = [_library_type("pyarrow.lib", name) for name in ("Array", "ChunkedArray")]
        self._arrow_tables = [_library_type("pyarrow.lib", name) for name in ("Table", "RecordBatch")]
        self._polars = [_library_type("polars", name) for name in ("Series", "DataFrame")]
        paths = [_library_type("pathlib", name) for name in ("PosixPath", "PurePosixPath")]
        self._paths = {id(kind) for kind in (*paths, os.DirEntry) if kind}
        self._memory = raw.Memory()

    def members(self, item: Any, most: int) -> list[Any]:
        """What it holds; of a long container, which has one kind of thing, the first few."""
        kind = type(item)
        bases: tuple[Any, ...] = (dict, list, tuple, deque, set, frozenset)
        for base in bases:
            if issubclass(kind, base):
                is_long = base.__len__(item) > (most if base is dict else most // 8)
                items = dict.values(item) if base is dict else base.__iter__(item)
                return list(islice(items, most if base is dict or not is_long else 2))
        return gc.get_referents(item)[:most]

    def sequences(self, item: Any) -> list[Sequence]:
        return [sequence for sequence in self._sequences(item) if sequence.length > 1]

    def _sequences(self, item: Any) -> list[Sequence]:
        kind = type(item)
        bases: tuple[Any, ...] = (list, tuple, deque, array)
        for base in bases:
            if issubclass(kind, base):
                return [_by_item(item, base.__len__(item), base.__getitem__)]
        if issubclass(kind, dict):
            views: tuple[Any, ...] = (dict.keys, dict.values) if dict.__len__(item) >= _SAMPLES else ()
            return [_from_start(item, view, dict.__len__(item)) for view in views]
        if kind is set or kind is frozenset:
            return [_from_start(item, iter, len(item))]
        if _is_a(kind, self._ndarray):
            return self._of_array(item)
        if kind is self._tensor:
            return [self._of_tensor(item)] if self._counts(item, 1) else []
        if any(_is_a(kind, base) for base in self._arrow) and kind.__module__ == "pyarrow.lib":
            return self._of_columns([item], raw.of_pyarrow)
        if any(kind is table for table in self._arrow_tables):
            columns = map(item.column, range(min(item.num_columns, _MAX_COLUMNS)))
            return self._of_columns(columns, raw.of_pyarrow)
        if kind is self._polars[0] or kind is self._polars[1]:
            columns = [item] if kind is self._polars[0] else item.get_columns()[:_MAX_COLUMNS]
            return self._of_columns(columns, raw.of_polars)
        if kind is _library_type("_queue", "SimpleQueue"):
            items = [x for x in gc.get_referents(item) if x is not kind]
            if sys.version_info < (3, 13):  # they are in a list, after blanks for those that have left
                items = items[0][len(items[0]) - item.qsize() :]
            queue = Sequence(item, len(items), lambda positions: [items[p] for p in positions])
            queue.is_queue = queue.may_shrink = True
            return [queue]
        return []

    def _of_columns(
        self, columns: Iterable[Any], locate: Callable[[raw.Memory, Any], raw.Chunks]
    ) -> list[Sequence]:
        def sequence(column: Any) -> Sequence:
            chunks = locate(self._memory, column)
            return _by_item(column, chunks.length, lambda _, position: chunks.value(position))

        return list(map(sequence, columns))

    def _of_numbers(self, container: Any, start: int, length: int, stride: int, size: int) -> Sequence:
        """`stride` and `size` are in bytes."""
        layout, number = "q" if size == 8 else "i", self._memory.number
        return _by_item(container, length, lambda _, position: number(layout, start, position, stride))

    def _of_tensor(self, tensor: Any) -> Sequence:
        size = tensor.element_size()
        stride = tensor.stride(0) * size if tensor.dim() else 0
        return self._of_numbers(tensor, tensor.data_ptr(), tensor.numel(), stride, size)

    def _counts(self, tensor: Any, dimensions: int) -> bool:
        is_plain = str(tensor.device) == "cpu" and str(tensor.layout) == "torch.strided"
        return is_plain and tensor.dim() == dimensions and str(tensor.dtype) in ("torch.int64", "torch.int32")

    def _of_array(self, item: Any) -> list[Sequence]:
        owner = item
        while _is_a(type(owner), self._ndarray):
            owner = self._ndarray.base.__get__(owner)
        # A mapped one may be the data itself, which mustn't be fetched.
        if owner is not None and type(owner) is not bytes and type(owner) is not self._tensor:
            return []
        values = self._ndarray.view(item, self._ndarray)
        is_number = values.dtype.kind in "iu" and values.itemsize > 1
        if not (is_number or values.dtype.kind in "OUSTV") or not 0 < values.ndim <= 2:
            return []
        if type(owner) is self._tensor:  # which may be mapped in its turn
            if values.ndim > 1 or values.dtype.kind != "i" or values.itemsize < 4:
                return []
            start = values.__array_interface__["data"][0]
            return [self._of_numbers(item, start, values.size, values.strides[0], values.itemsize)]
        whole, rows = _by_item(values, values.size, self._ndarray.item), []
        whole.identity = id(item)
        if values.ndim == 2 and 1 < min(values.shape) <= _MAX_COLUMNS:  # a table, lying or standing
            rows = list(values if len(values) < values.shape[1] else values.T)
        return [whole, *(_by_item(row, len(row), self._ndarray.item) for row in rows)]

    def value(self, item: Any) -> Value:
        kind = type(item)
        if kind is int:
            return item if item.bit_length() < 64 else None
        if issubclass(kind, str):
            return str.__str__(item) if str.__len__(item) < MAX_NAME else None
        if kind is bytes:
            return os.fsdecode(item) if len(item) < MAX_NAME else None
        if id(kind) in self._paths:
            return os.fsdecode(item)
        if _is_a(kind, self._integer) and kind.__module__ == "numpy":
            return int(item)
        return self._of_tensor(item).take([0])[0] if kind is self._tensor and self._counts(item, 0) else None

    def _parts(self, record: Any) -> dict[Any, Any]:
        if issubclass(type(record), dict):
            return {k: v for k, v in islice(dict.items(record), _MAX_FIELDS) if type(k) is str}
        if issubclass(type(record), (type, ModuleType, type(spread))):
            return {}
        members = [x for x in self.members(record, 8 * _MAX_FIELDS) if x is not type(record)]
        # An object's attributes are in a dict, or not, as it happens.
        if len(members) == 1 and type(members[0]) is dict and not issubclass(type(record), (list, tuple)):
            members = list(members[0].values())
        return dict(enumerate(members[:_MAX_FIELDS]))

    def _fields(self, record: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
        if self.value(record) is not None:
            yield path
        elif len(path) < _MAX_DEPTH:
            for step, part in self._parts(record).items():
                yield from self._fields(part, (*path, step))

    def _field(self, record: Any, path: tuple[Any, ...]) -> Value:
        for step in path:
            kind = type(record)
            if (kind is tuple or kind is list) and type(step) is int:
                record = record[step] if step < len(record) else None
            else:
                record = self._parts(record).get(step)
        return record if type(record) is str and len(record) < MAX_NAME else self.value(record)

    def columns(self, sequence: Sequence) -> list[Column]:
        def column(path: tuple[Any, ...]) -> Column:
            return Column(sequence, path, lambda at: [self._field(x, path) for x in sequence.take(at)])

        (model,) = sequence.take([0])
        paths = list(islice(self._fields(model), _MAX_FIELDS))
        batches = self._of_batches(sequence, model)
        found = [column(path) for path in paths[: 4 if batches else None]] + batches
        return [c for c in found if len(c.sample) > 1 and len(set(map(type, c.sample))) == 1]

    def _of_batches(self, sequence: Sequence, first: Any) -> list[Column]:
        """If its items are sequences: their items, end to end."""
        inner = [] if issubclass(type(first), (dict, set)) else self.sequences(first)[:1]
        if not inner or len({type(self.value(x)) for x in inner[0].take([0, 1])}) > 1:
            return []
        if self.value(inner[0].take([0])[0]) is None:
            return []
        skipped, starts = self._starts(sequence, inner[0].length)

        def take(positions: list[int]) -> list[Value]:
            numbers = [bisect.bisect_right(starts, position) - 1 for position in positions]
            distinct = list(set(numbers))
            batches = dict(
                zip(distinct, map(self._sequences, sequence.take([skipped + n for n in distinct])))
            )
            items = ((batches[n], position - starts[n]) for n, position in zip(numbers, positions))
            return [self.value(b[0].take([p])[0]) if b and p < b[0].length else None for b, p in items]

        whole = Sequence(None, starts[-1], take)
        whole.identity = sequence.identity
        whole.places = [starts[p - skipped] for p in sequence.places if 0 <= p - skipped < len(starts)]
        return [Column(whole, "batches", take)]

    def _starts(self, sequence: Sequence, size: int) -> tuple[int, list[int] | range]:
        """How many batches are left out, and where each of the others starts and the last ends. If their
        sizes differ, as in buckets by length, each must be measured: so only those that a reader is near."""

        def sizes(positions: Iterable[int]) -> list[int]:
            kinds = {id(list), id(tuple), id(self._ndarray)}
            return [len(x) if id(type(x)) in kinds else size for x in sequence.take(list(positions))]

        if set(sizes(spread(sequence.length - 1))) == {size}:
            return 0, range(0, (sequence.length + 1) * size, size)
        skipped = max(min(sequence.places, default=0) - _SAMPLES, 0)
        return skipped, [0, *accumulate(sizes(range(sequence.length)[skipped:][:_MAX_UNEVEN]))]

    def looked_up(self, columns: list[Column], sequences: list[Sequence]) -> Iterator[Sequence]:
        """For each column that holds keys of one of the dicts, what that dict has under them."""
        tables = {s.identity: s.as_dict for s in sequences if s.as_dict is not None}.values()

        def values(keys: Column, table: Any) -> Sequence:
            found = Sequence(table, keys.length, lambda at: [dict.get(table, key) for key in keys.take(at)])
            found.places = keys.sequence.places
            return found

        for table in sorted(tables, key=dict.__len__, reverse=True)[:_SAMPLES]:
            # Another type of key might compare itself with ours.
            if all(type(key) is str or type(key) is int for key in islice(dict.keys(table), _SAMPLES)):
                for keys in (c for c in columns[:_MAX_COLUMNS] if c.sequence.identity != id(table)):
                    if keys.length >= _SAMPLES and all(dict.__contains__(table, key) for key in keys.sample):
                        yield values(keys, table)
