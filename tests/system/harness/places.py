"""Where the source, the build and the development tools are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SCRIPTS = Path(__file__).resolve().parent / "scripts"

BUILD = Path(os.environ.get("MDSFS_BUILD") or ROOT / "build").resolve()
MDSFS = BUILD / "mdsfs"
MDS_SCHEDULE = BUILD / "mds-schedule"
RELAY = BUILD / "relay"
NO_IO_URING = BUILD / "no-io-uring"

PYTHON = Path("/usr/bin/python3")
DEV_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mdsfs-dev"
CONDA = DEV_CACHE / "conda"
