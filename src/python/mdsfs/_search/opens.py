"""The latest opens of this process and of those that it started, as each mount logs them: src/stats/opens.h.

Every Python under `mdsfs run` imports this module, so it imports only what Python has already.
"""

from __future__ import annotations

import os
import time

MISSED, ANNOUNCED, LARGE = 1, 2, 4
OF_CHILD = 1 << 16  # ours alone
_VERSION = 1
_HEADER, _PATH_MAX = 16, 4096
_WORDS = 4  # in an entry
_KEPT = 64
_MOUNTS_EVERY_SECONDS = 2
_MAX_GENERATIONS = 4


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", 0) as file:
            return file.read()
    except OSError:
        return b""


def _is_ours(pid: int) -> bool:
    """This process, or one that it has started."""
    for _ in range(_MAX_GENERATIONS):
        if pid in (0, os.getpid()):
            break
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        pid = int(fields[1]) if fields else 0
    return pid == os.getpid()


class Log:
    def __init__(self, path: str) -> None:
        self.mount_point = ""
        self.opens: list[tuple[int, int]] = []  # each a file's number and flags; for the searcher to take
        self._path = path
        self._stamp = self._count = 0
        self._is_ours: dict[int, bool] = {}  # by parent

    def poll(self) -> bool:
        """Whether any of ours has been missed since the last call."""
        try:
            stamp = os.stat(self._path).st_mtime_ns
        except OSError:
            return False
        if stamp == self._stamp:
            return False
        self._stamp = stamp
        new = self._take(_read(self._path))
        self.opens = (self.opens + new)[-_KEPT:]
        return any(flags & MISSED for _, flags in new)

    def _take(self, content: bytes) -> list[tuple[int, int]]:
        if len(content) <= _HEADER + _PATH_MAX:
            return []
        version, size = memoryview(content)[:8].cast("I")
        count = memoryview(content)[8:_HEADER].cast("Q")[0]
        if version != _VERSION or len(content) != _HEADER + _PATH_MAX + 4 * _WORDS * size:
            return []
        self.mount_point = os.fsdecode(content[_HEADER : content.index(0, _HEADER)])
        first, self._count = max(self._count if self._count <= count else 0, count - size), count
        new = memoryview(content[_HEADER + _PATH_MAX :] * 2).cast("I")[first % size * _WORDS :]
        files, flags, pids, parents = (
            new[field::_WORDS][: count - first].tolist() for field in range(_WORDS)
        )
        me = os.getpid()
        if len(self._is_ours) > size:
            self._is_ours.clear()
        self._is_ours.update((pid, _is_ours(pid)) for pid in set(parents).difference(self._is_ours))
        return [
            (file, flag if pid == me else flag | OF_CHILD)
            for file, flag, pid, parent in zip(files, flags, pids, parents)
            if pid == me or self._is_ours[parent]
        ]


def mounted() -> dict[str, list[bytes]]:
    """Anybody's mount points, each with its options."""
    points = {}
    for fields in map(bytes.split, _read("/proc/self/mounts").splitlines()):
        if fields[2] == b"fuse.mdsfs":
            first, *escaped = fields[1].split(b"\\")
            point = first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in escaped)
            points[os.fsdecode(point)] = fields[3].split(b",")
    return points


def _mounted_sockets() -> list[str]:
    sockets = []
    for point, options in mounted().items():
        if b"user_id=%d" % os.getuid() in options:
            try:
                sockets.append(os.fsdecode(os.getxattr(point, "user.mdsfs.control")))
            except OSError:
                continue
    return sockets


class Logs:
    """Of the mounts that `mdsfs run` named; or else of all of the user's, which may come and go."""

    def __init__(self) -> None:
        self._named: list[str] = []
        while socket := os.environ.get(f"MDSFS_SOCKET_{len(self._named)}"):
            self._named.append(socket)
        self._logs: dict[str, Log] = {}
        self._next_listing = 0.0

    def poll(self) -> list[Log]:
        """Those in which something of ours has been missed since the last call."""
        if time.monotonic() >= self._next_listing:
            self._next_listing = time.monotonic() + _MOUNTS_EVERY_SECONDS
            self._logs = {
                socket: self._logs.get(socket) or Log(os.path.join(os.path.dirname(socket), "opens"))
                for socket in self._named or _mounted_sockets()
            }
        return [log for log in self._logs.values() if log.poll()]
