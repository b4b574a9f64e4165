"""Reads the numbers and texts of tensors and Arrow columns straight from their memory.

That memory may be freed, or a mapped file whose reads would wait, fetch or fail, and nothing but the kernel can tell.
So a library only says where its values are, and what isn't in memory reads as None.
"""

from __future__ import annotations

import bisect
import ctypes
import itertools
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Union

Value = Union[str, int, None]

MAX_NAME = 4096  # anything longer is data
_MAX_CHUNKS = 1024
_INLINE = 12  # so long a text is inside its view
_mincore = ctypes.PyDLL(None).mincore  # which keeps Python's lock
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# Types as Arrow's C interface spells them. Those of numbers are `struct`'s too, at C's sizes.
_OFFSETS = {"u": "2i", "U": "2q"}
_FORMATS = {"i", "I", "l", "L", "vu", *_OFFSETS}
_PYARROW = {"int32": "i", "uint32": "I", "int64": "l", "uint64": "L", "string": "u", "large_string": "U"}
_PYARROW["string_view"] = "vu"
_POLARS = {"Int32", "UInt32", "Int64", "UInt64", "String"}


class Memory:
    """For one walk."""

    def __init__(self) -> None:
        self._is_present: dict[int, bool] = {}  # by page

    def _has(self, page: int) -> bool:
        if page not in self._is_present:
            state = ctypes.c_ubyte()
            failed = _mincore(ctypes.c_void_p(page * mmap.PAGESIZE), ctypes.c_size_t(1), ctypes.byref(state))
            self._is_present[page] = not failed and bool(state.value & 1)
        return self._is_present[page]

    def _bytes(self, address: int, size: int) -> bytes | None:
        """A page's worth at most."""
        if self._has(address // mmap.PAGESIZE) and self._has((address + size - 1) // mmap.PAGESIZE):
            return (ctypes.c_char * size).from_address(address).raw
        return None

    def record(self, layout: str, start: int, position: int, stride: int) -> tuple[Any, ...] | None:
        content = self._bytes(start + position * stride, struct.calcsize(layout))
        return None if content is None else struct.unpack(layout, content)

    def number(self, layout: str, start: int, position: int, stride: int) -> int | None:
        record = self.record(layout, start, position, stride)
        return record[0] if record else None

    def text(self, address: int, size: int) -> str | None:
        content = self._bytes(address, size) if 0 < size < MAX_NAME else None
        return None if content is None else os.fsdecode(content)


class Chunk(NamedTuple):
    format: str
    offset: int
    buffers: list[int]  # their addresses. The first, of nulls, is passed over: a wrong name does no harm

    def value(self, memory: Memory, position: int) -> Value:
        first, position = self.buffers[1], self.offset + position
        if self.format in _OFFSETS:
            layout = _OFFSETS[self.format]
            ends = memory.record(layout, first, position, struct.calcsize(layout) // 2)
            return memory.text(self.buffers[2] + ends[0], ends[1] - ends[0]) if ends else None
        if self.format != "vu":
            return memory.number(self.format, first, position, struct.calcsize(self.format))
        size, _, buffer, start = memory.record("4I", first, position, 16) or (0, 0, 0, 0)
        if size <= _INLINE:
            return memory.text(first + 16 * position + 4, size)
        return memory.text(self.buffers[2 + buffer] + start, size) if 2 + buffer < len(self.buffers) else None


class Chunks:
    """A column. Whoever holds it must hold the library's too."""

    def __init__(self, memory: Memory, lengths: list[int], locate: Callable[[int], Chunk]) -> None:
        self._memory, self._locate, self._starts = memory, locate, [0, *itertools.accumulate(lengths)]
        self._chunks: dict[int, Chunk] = {}
        self.length = self._starts[-1]

    def value(self, position: int) -> Value:
        number = bisect.bisect_right(self._starts, position) - 1
        if number not in self._chunks:
            self._chunks[number] = self._locate(number)
        return self._chunks[number].value(self._memory, position - self._starts[number])


def of_pyarrow(memory: Memory, column: Any) -> Chunks:
    """Empty unless it holds names or numbers."""
    kind = _PYARROW.get(str(column.type), "")
    every = column.iterchunks() if hasattr(type(column), "iterchunks") else [column]
    arrays = list(itertools.islice(every, _MAX_CHUNKS if kind else 0))

    def locate(number: int) -> Chunk:
        array = arrays[number]
        return Chunk(kind, array.offset, [0 if b is None else b.address for b in array.buffers()])

    return Chunks(memory, list(map(len, arrays)), locate)


def _call(function: int, *arguments: Any) -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))(function)(*arguments))


def _exported(capsule: object) -> Iterator[tuple[int, Chunk]]:
    """Each array of an ArrowArrayStream, and its length. Every member of these C structs is one word."""
    stream = (ctypes.c_size_t * 2).from_address(_capsule_pointer(capsule, b"arrow_array_stream"))
    (get_schema, get_next), schema, array = stream, (ctypes.c_size_t * 9)(), (ctypes.c_size_t * 10)()
    if _call(get_schema, stream, schema):
        return
    kind, *_, release, _ = schema
    kind_name = (ctypes.c_char_p(kind).value or b"").decode()
    _call(release, schema)
    while kind_name in _FORMATS and not _call(get_next, stream, array) and array[8]:
        length, _, offset, count, _, buffers, _, _, release, _ = array
        chunk = Chunk(kind_name, offset, list((ctypes.c_size_t * count).from_address(buffers)))
        _call(release, array)
        yield length, chunk


def of_polars(memory: Memory, series: Any) -> Chunks:
    """Likewise. To export a column with nulls, polars may read which they are."""
    is_plain = str(series.dtype) in _POLARS and not series.null_count()
    found = list(itertools.islice(_exported(series.__arrow_c_stream__()), _MAX_CHUNKS)) if is_plain else []
    return Chunks(memory, [length for length, _ in found], lambda number: found[number][1])
