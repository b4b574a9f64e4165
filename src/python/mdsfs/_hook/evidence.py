"""Whether a loader reads from a mount, as far as can be told without a fork."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from pathlib import Path, PurePath
from typing import Any

from .._libmds import Folder
from .._mounts import Mounts
from .._search.opens import mounted
from .._search.sequences import Reader
from .holdings import held_by

_MAX_PATHS = 256


def mount_points() -> list[str]:
    """Those that `mdsfs run` named, or else all that the kernel has."""
    named = [value for name, value in os.environ.items() if re.fullmatch(r"MDSFS_MOUNT_\d+", name)]
    return named or list(mounted())


def mounts_named_by(dataset: Any, *holders: Any) -> dict[str, Folder]:
    """By their mount points. It looks no further than the first path that leads into one."""
    mounts, parts = Mounts(), Reader().members(dataset, 33)  # 3 to 32 are attributes that lie in no __dict__
    # Once an object's __dict__ has been asked for, Python 3.11 and 3.12 are slower to get its attributes.
    held = held_by(*(parts if 2 < len(parts) <= 32 else [dataset]), *holders)
    texts = (value for _, value in held if issubclass(type(value), (str, bytes, PurePath)))
    for text in itertools.islice(texts, _MAX_PATHS):
        path = os.fsdecode(text[:1024] if isinstance(text, (str, bytes)) else text)
        with contextlib.suppress(ValueError):  # no path at all
            if path and "\0" not in path and (mounts.root_of(path) or mounts.locate(path)):
                break
    return mounts.roots


def holds_a_file(points: list[str]) -> bool:
    """Whether this process has one of theirs open or mapped, as a library that keeps no path may."""
    paths = [os.fsdecode(Path("/proc/self/maps").read_bytes())]
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            paths.append(" " + os.readlink(f"/proc/self/fd/{fd}"))
    return any(f" {point}/" in path for point in points for path in paths)
