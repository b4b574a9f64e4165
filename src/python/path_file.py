"""For `make install` and `make uninstall`: the .pth file that puts the package on this Python's path."""

from __future__ import annotations

import os
import site
import sys
from pathlib import Path


def site_folder(prefix: str) -> str:
    """The folder under `prefix` that this Python reads, or else the one that a Python installed there would."""
    for folder in [*site.getsitepackages(), site.getusersitepackages()]:
        if folder.startswith(os.path.join(prefix, "lib", "")):
            return folder
    return os.path.join(prefix, f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")


def main(action: str, destdir: str, prefix: str, packages: str) -> None:
    folder = site_folder(prefix)
    file = Path(destdir + folder, "mdsfs.pth")
    if action == "install":
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(os.path.relpath(packages, folder) + "\n")  # relative, so that the tree can be moved
    else:
        file.unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
