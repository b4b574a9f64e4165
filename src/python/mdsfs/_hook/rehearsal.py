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
from types import FrameType
from typing import Any, NamedTuple

from .._libmds import library
from .._mounts import Mounts

SMALL_FILE = 4 << 20  # up to this size, the mount fetches a file whole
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


class Take(NamedTuple):
    """One run of one sample, up to its end or its first miss."""

    accesses: list[Access]
    error: str  # what it raised, if it didn't miss

    @property
    def missed(self) -> bool:
        return any(access.missed for access in self.accesses)


class _Stop(BaseException):
    """Not an Exception, which datasets catch in order to try another sample."""


def _load(dataset: Any, index: Any) -> None:
    dataset[index]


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


def begin(mode: Mode) -> None:
    library().mds_rehearsal_begin(mode)


def play(dataset: Any, index: Any, mode: Mode) -> Take:
    error: BaseException | None = None
    first = ctypes.c_void_p()
    begin(mode)
    try:
        _load(dataset, index)
    except BaseException as raised:
        error = raised
    count = library().mds_rehearsal_end(ctypes.byref(first))
    accesses = [
        Access(os.fsdecode(ctypes.string_at(path)), key, size, offset, length, depth, bool(missed))
        for key, size, path, offset, length, depth, missed in _ACCESS.iter_unpack(
            ctypes.string_at(first, count * _ACCESS.size)
        )
    ]
    return Take(accesses, repr(error) if error is not None and not any(a.missed for a in accesses) else "")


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
