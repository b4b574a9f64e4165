"""Which folder may include which. Run it to list the includes that point the wrong way."""

import os
import re
import sys
from pathlib import Path

# A folder includes only itself and those on earlier lines. A subfolder, a file, or a pair of .c and .h files
# that is named here is apart from the folder that holds it. In preload and fuse, every file must be.
LAYERS = """
    base
    io abi
    stats cache client
    overlay
    preload/kernel preload/hook
    preload/lock preload/connection
    preload/mount
    preload/skeleton preload/region preload/request
    preload/cwd preload/cached
    preload/sample
    preload/descriptor
    preload/target preload/stream preload/mapping
    preload/rehearsal
    preload/fetch
    preload/write/swap
    preload/write/change preload/write/sharing
    libmds source
    source/http/url.h
    libmds/rehearsal preload/hooks source/local source/sftp source/http
    source/web source/s3 source/hub source/rclone
    source/tier
    archive
    archive/codec archive/tar archive/zip archive/parquet archive/lmdb archive/msgpack
    engine/context.h
    engine/schedule
    engine/residency
    engine/loader
    engine/prefetch
    scan pack engine report
    changes
    fuse/front fuse/xattr
    fuse/journal fuse/absent fuse/mount
    fuse/state
    fuse/call fuse/forget
    fuse/operations
    fuse/write/inodes fuse/write/holds
    fuse/write
    fuse/write/requests
    fuse/session
    daemon
    run
    cmd
"""
# These run in other people's processes, or are linked into what does.
GUESTS = {"preload", "libmds", "client", "overlay"}
GUESTS_SEE = {"base", "abi", "client", "overlay"}

LEVELS = {name: level for level, line in enumerate(LAYERS.splitlines()) for name in line.split()}


def layer_of(path):
    return next((name for name in (path, os.path.splitext(path)[0]) if name in LEVELS), os.path.dirname(path))


def objection(user, used):
    family = user.split("/")[0]
    if user == used or not used:  # headers that the build makes have no folder
        return None
    if family in GUESTS and used.split("/")[0] not in {family, *GUESTS_SEE}:
        return f"{family} may include only {', '.join(sorted(GUESTS_SEE))}"
    if LEVELS.get(used, len(LEVELS)) >= LEVELS[user]:
        return f"{used} is not below {user}"
    return None


def faults(root):
    """A sentence for each include that points the wrong way, and each file whose folder has no place."""
    for file in sorted(path for top in ("src", "fuse", "preload") for path in (root / top).rglob("*.[ch]")):
        shown = file.relative_to(root)
        user = layer_of(str(shown).removeprefix("src/"))
        if user not in LEVELS:
            yield f"{shown}: give {user} a place in tests/layers.py"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            include = re.match(r'\s*#\s*include\s*"(.*?)"', line)
            if include and (reason := objection(user, layer_of(include[1]))):
                yield f"{shown}:{number}: includes {include[1]}, but {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1])) or None)
