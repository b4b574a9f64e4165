"""Writes a small zip, and the same as zip64, into the folder given."""

import sys
import zipfile
from pathlib import Path


def make(path: Path) -> None:
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("d/", b"")
        archive.writestr("d/stored", b"abc")
        archive.writestr("d/é", b"abc" * 20, zipfile.ZIP_DEFLATED)
        archive.writestr(link, b"d")


make(Path(sys.argv[1]) / "plain")
vars(zipfile)["ZIP64_LIMIT"] = 1
make(Path(sys.argv[1]) / "zip64")
