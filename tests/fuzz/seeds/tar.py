"""Writes small tars of each dialect into the folder given."""

import gzip
import io
import sys
import tarfile
from pathlib import Path


def make(dialect: int, files: dict[str, bytes]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=dialect) as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
        for name, kind, target in [("h", tarfile.LNKTYPE, "d/a"), ("e/s", tarfile.SYMTYPE, "../d")]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            tar.addfile(info)
        end = out.tell() + 1024
    return out.getvalue()[:end]


folder = Path(sys.argv[1])
plain = make(tarfile.USTAR_FORMAT, {"d/a": b"a"})
(folder / "gzip").write_bytes(gzip.compress(plain))
(folder / "gnu").write_bytes(make(tarfile.GNU_FORMAT, {"d/a": b"", "n" * 120: b"", "in.tar": plain}))
(folder / "pax").write_bytes(make(tarfile.PAX_FORMAT, {"d/a": b"", "é": b"x"}))
