"""Writes a server's side of a short SFTP conversation into the folder given."""

import struct
import sys
from pathlib import Path


def string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def packet(kind: int, number: int, body: bytes) -> bytes:
    return string(struct.pack(">BI", kind, number) + body)


ATTRIBUTES = struct.pack(">IQ6I", 0x8000000F, 5, 0, 0, 0o100644, 1, 1, 1) + string(b"key") + string(b"value")
PACKETS = [
    b"Welcome\n" + packet(2, 3, string(b"limits@openssh.com") + string(b"1")),
    packet(201, 0, struct.pack(">4Q", 262144, 261120, 261120, 1019)),
    packet(102, 1, string(b"handle")),
    packet(103, 2, string(b"bytes")),
    packet(105, 3, ATTRIBUTES),
    packet(104, 4, struct.pack(">I", 2) + 2 * (string(b"name") + string(b"-rw") + ATTRIBUTES)),
    packet(101, 5, struct.pack(">I", 1) + string(b"End of file") + string(b"")),
]

Path(sys.argv[1], "conversation").write_bytes(b"".join(PACKETS))
