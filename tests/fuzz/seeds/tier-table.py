import struct
import sys
from pathlib import Path

pieces = [(1, 0, 3000), (2, 4096, 40_000), (3, 0, 1 << 20), (3, (1 << 20) - 1, 1)]
Path(sys.argv[1], "entries").write_bytes(b"".join(struct.pack("<QII", *piece) for piece in pieces))
Path(sys.argv[1], "names").write_bytes(b"segment-19b5-7f-c00-30\0limit-19b5-0-0-100000\0source-1-0-9-0\0..\0")
