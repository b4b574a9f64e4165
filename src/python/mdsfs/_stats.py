"""A mount's metrics."""

from __future__ import annotations

import json
import os
from typing import Any

from ._libmds import Folder


def stats(dir: str | os.PathLike[str]) -> dict[str, Any]:
    """The user.mdsfs.stats object of the mount that holds `dir`. Raises OSError if none does."""
    found: dict[str, Any] = json.loads(os.getxattr(Folder(dir).mount_point or dir, "user.mdsfs.stats"))
    return found
