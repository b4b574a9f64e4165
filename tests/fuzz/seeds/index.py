"""Writes a small index, with an archive and a page in it, into the folder given."""

import struct
import sys
from pathlib import Path

FILE, FOLDER = 0, 1
UNLISTED, PAGE = 1, 2
NAMES = b"dtab"
NODES = [
    # size, offset, length, parent, container, name, name length, kind, codec, flags
    (1, 0, 1, 0, 0, 0, 0, FOLDER, 0, 0),
    (2, 1, 0, 0, 0, 0, 1, FOLDER, 0, 0),
    (100, 0, 0, 0, 0, 1, 1, FILE, 0, UNLISTED),
    (50, 10, 20, 0, 2, 0, 0, FILE, 16, UNLISTED | PAGE),
    (5, 40, 5, 1, 3, 2, 1, FILE, 0, 0),
    (7, 30, 40, 1, 2, 3, 1, FILE, 4, 0),
]

index = struct.pack("<8s6I5Q", b"mdsindex", 1, len(NODES), 3, 2, 2, 0, len(NAMES), 12, 0, 0, 0)
for size, *rest in NODES:
    index += struct.pack("<5Q3I4B", size, 0, 0, *rest)
(Path(sys.argv[1]) / "small").write_bytes(index + struct.pack("<3I", 1, 4, 5) + NAMES)
