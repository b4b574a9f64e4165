import sys
from pathlib import Path

import msgpack

records = [
    {"image": b"\xff\xd8\xff", "label": 300, "more": [0.5, {"a": None}]},
    {"label": "cat", "image": b""},
]
Path(sys.argv[1], "foreign").write_bytes(b"".join(map(msgpack.packb, records)))
rest = b"".join(map(msgpack.packb, ["cat/1", "image", b"1", "mdsfs_index", b""]))
Path(sys.argv[1], "packed").write_bytes(b"\xdf\0\0\0\3\xdb\0\0\0\4path" + rest)
