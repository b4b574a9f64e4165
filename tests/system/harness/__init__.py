"""Real servers, mounts, datasets and readers, for the system tests and the benchmarks.

Nothing here needs pytest; conftest.py turns it into fixtures.
"""

from .commands import Process, mds_schedule, mdsfs, run, wait_for
from .mounts import Mount, is_mounted
from .places import BUILD, CONDA, DEV_CACHE, MDS_SCHEDULE, MDSFS, NO_IO_URING, PROGRAMS, PYTHON, ROOT
from .readers import Reader, Training, publish, shuffled_order
from .relay import Relay
from .sandbox import Sandbox
from .servers import free_port, is_listening
from .sshd import SFTP_SERVER, SshClient, Sshd
from .trees import (
    AWKWARD_NAMES,
    assert_same_tree,
    drop_from_memory,
    list_files,
    make_images,
    make_tree,
    write_files,
)
from .users import OrdinaryUser

__all__ = [
    "AWKWARD_NAMES",
    "BUILD",
    "CONDA",
    "DEV_CACHE",
    "MDSFS",
    "MDS_SCHEDULE",
    "NO_IO_URING",
    "PROGRAMS",
    "PYTHON",
    "ROOT",
    "SFTP_SERVER",
    "Mount",
    "OrdinaryUser",
    "Process",
    "Reader",
    "Relay",
    "Sandbox",
    "SshClient",
    "Sshd",
    "Training",
    "assert_same_tree",
    "drop_from_memory",
    "free_port",
    "is_listening",
    "is_mounted",
    "list_files",
    "make_images",
    "make_tree",
    "mds_schedule",
    "mdsfs",
    "publish",
    "run",
    "shuffled_order",
    "wait_for",
    "write_files",
]
