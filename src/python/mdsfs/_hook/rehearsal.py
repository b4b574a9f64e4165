"""Runs `dataset[index]`, and says what it opened and read in mounts. For forked copies only: it can't be undone.

The work is done by libmds, whose rehearsal/rehearsal.h is the contract.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import os
import signal
import struct
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

from .._libmds import library
from .._mounts import Mounts

SMALL_FILE = 4 << 20  # up to this size, the mount fetches a file whole
IGNORED = (1 << 50) - 1
_MAX_NESTING = 4
_STOP_SIGNAL = signal.SIGURG
_ACCESS = struct.Struct("QQPQQqQ")
_VISITOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_uint64)


class Mode(enum.IntEnum):
    FIRST_OPEN = 1
    ALL_OPENS = 2
    RANGES = 3
    EMPTY = 4
    ZEROS = 5


class Access(NamedTuple):
    path: str
    key: int  # names the file, whatever its path
    size: int
    offset: int
    length: int
    depth: int  # of the C stack
    missed: bool

    @property
    def end(self) -> int:
        return self.offset + self.length


class Site(NamedTuple):
    """A place in the code that reads."""

    depth: int
    earlier: int  # how many of the take's accesses had that depth


class Take(NamedTuple):
    """One run of one sample, up to its end, its first miss, or the site at which it was to stop."""

    accesses: list[Access]
    error: str  # what it raised, if it wasn't stopped
    is_whole: bool = False

    @property
    def missed(self) -> bool:
        return any(access.missed for access in self.accesses)


class _Stop(BaseException):
    """Not an Exception, which datasets catch in order to try another sample."""


def _read_views(value: Any, depth: int = 0) -> None:
    """A sample may hold views of a mapping, which only the loader's collate_fn would read."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if isinstance(value, (tuple, list, Mapping)) and depth < _MAX_NESTING:
        for part in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(part, (int, float, str)):
                _read_views(part, depth + 1)
    elif isinstance(value, memoryview) or (numpy and isinstance(value, numpy.ndarray)):
        value.tobytes()
    elif torch and isinstance(value, torch.Tensor):
        value.clone()


def _load(dataset: Any, index: Any, mode: Mode) -> None:
    # Python runs `dataset[index]` another way once it is hot, which would change every site's depth.
    sample = dataset.__getitem__(index)
    if mode == Mode.RANGES:
        _read_views(sample)


def _stop(_number: int, frame: FrameType | None) -> None:
    """The signal may be handled only after the sample has ended by itself."""
    while frame and frame.f_code is not _load.__code__:
        frame = frame.f_back
    if frame:
        raise _Stop


def _check(status: int) -> None:
    if status < 0:
        raise OSError(f"can't watch what its dataset reads: seccomp: {os.strerror(-status)}")


def _preloaded(name: str) -> Any:
    """A function of abi/rehearsal.h, or one that does nothing if the preload library isn't here."""
    return getattr(ctypes.CDLL(None), name, lambda *_arguments: None)


def tell_preload_library() -> None:
    _preloaded("mdsfs_preload_rehearse")(library().mds_rehearsal_open)


def watch_opens() -> None:
    _check(library().mds_rehearsal_watch_opens())
    signal.signal(_STOP_SIGNAL, _stop)


def allow(key: int, offset: int, length: int, is_allowed: bool = True) -> None:
    library().mds_rehearsal_allow(key, offset, length, is_allowed)


def begin(mode: Mode, last: Site | None = None) -> None:
    library().mds_rehearsal_begin(mode, *((last.depth, last.earlier + 1) if last else (0, 0)))


def _accesses(function: Any) -> list[Access]:
    first = ctypes.c_void_p()
    count = function(ctypes.byref(first))
    return [
        Access(os.fsdecode(ctypes.string_at(path)), key, size, offset, length, depth, bool(missed))
        for key, size, path, offset, length, depth, missed in _ACCESS.iter_unpack(
            ctypes.string_at(first, count * _ACCESS.size)
        )
    ]


def crashed_take() -> Take:
    """What is known of the take in which a fork ended. A library may well crash on a page of zeros."""
    misses = _accesses(library().mds_rehearsal_last_miss)
    return Take(misses, "" if misses else "a crash")


def play(dataset: Any, index: Any, mode: Mode, last: Site | None = None) -> Take:
    error: BaseException | None = None
    begin(mode, last)
    try:
        _load(dataset, index, mode)
    except BaseException as raised:
        error = raised
    accesses = _accesses(library().mds_rehearsal_end)
    # A library may have turned _Stop into an error of its own.
    is_at_last = last and error and sum(access.depth == last.depth for access in accesses) > last.earlier
    if is_at_last or isinstance(error, _Stop) or any(access.missed for access in accesses):
        return Take(accesses, "")
    return Take(accesses, "" if error is None else repr(error), is_whole=error is None)


class Inherited:
    """The large files in mounts that were open or mapped at the fork. To be listed before the sandbox."""

    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._descriptors: list[tuple[int, bytes, int]] = []
        self.mappings: dict[int, tuple[int, bytes, int]] = {}  # by address
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{fd}".encode())
                if os.fstat(fd).st_size > SMALL_FILE and self._is_in_mount(path):
                    self._descriptors.append((fd, path, os.lseek(fd, 0, os.SEEK_CUR)))
        self._list_mappings()
        _preloaded("mdsfs_preload_list_mappings")(_VISITOR(self._add_mapping))

    def __bool__(self) -> bool:
        return bool(self._descriptors or self.mappings)

    def watch_reads(self) -> None:
        """Of these files, and of those that are opened later."""
        for fd, path, position in self._descriptors:
            library().mds_rehearsal_adopt_descriptor(fd, path, position)
        for start, (length, path, offset) in self.mappings.items():
            library().mds_rehearsal_adopt_mapping(start, length, path, offset)
        _check(library().mds_rehearsal_watch_reads())

    def _is_in_mount(self, path: bytes) -> bool:
        return path.startswith(b"/") and self._mounts.locate(os.fsdecode(path)) is not None

    def _add_mapping(self, start: int, length: int, path: bytes, offset: int) -> None:
        self.mappings[start] = length, path, offset

    def _list_mappings(self) -> None:
        """A process has thousands of mappings, so their devices rule most out: FUSE has no major number."""
        with open("/proc/self/maps", "rb") as maps:
            lines = [line for line in maps.read().splitlines() if b" 00:" in line and b"/" in line]
        is_mount: dict[bytes, bool] = {}
        for line in lines:
            span, _, offset, device, _, path = line.split(None, 5)
            if device not in is_mount:
                is_mount[device] = self._is_in_mount(path)
            with contextlib.suppress(OSError):
                if is_mount[device] and os.stat(path).st_size > SMALL_FILE:
                    start, end = (int(bound, 16) for bound in span.split(b"-"))
                    self._add_mapping(start, end - start, path, int(offset, 16))
