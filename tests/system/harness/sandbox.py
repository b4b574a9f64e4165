"""Keeps mdsfs out of the user's own folders and away from every cloud, and collects what the sanitizers report."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from .commands import Closing
from .places import BUILD
from .servers import kill_all, process_ids

NOWHERE = "127.0.0.1:0"  # nothing can listen there


def no_clouds():
    """Changes to the environment: the user's logins go, and every service's default address is NOWHERE."""
    clouds = ("AWS_", "AZURE_", "GOOGLE_", "HF_", "HUGGING_FACE_", "RCLONE_")
    return {
        **dict.fromkeys(name for name in os.environ if name.startswith(clouds)),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}",
        "AWS_ENDPOINT_URL": f"http://{NOWHERE}",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "GCE_METADATA_HOST": NOWHERE,
        "HF_ENDPOINT": f"http://{NOWHERE}",
        "HF_HUB_OFFLINE": "1",
        "HF_TOKEN_PATH": os.devnull,
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_AZUREBLOB_ENDPOINT": f"http://{NOWHERE}",
        "RCLONE_AZUREBLOB_ENV_AUTH": "false",
        "RCLONE_GCS_ANONYMOUS": "true",
        "RCLONE_GCS_ENDPOINT": f"http://{NOWHERE}",
    }


def _set_environment(changes):
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class Sandbox(Closing):
    """Changes this process's environment until close(), so that every command inherits it."""

    def __init__(self):
        # Not under TMPDIR, which may be too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="mds-", dir="/tmp"))
        self.folder.chmod(0o711)
        self.runtime_dir, self.cache_dir = self.folder / "run", self.folder / "cache"
        self.default_log = self.folder / "state/mdsfs/mdsfs.log"
        self._reports = self.folder / "reports"
        self.runtime_dir.mkdir(0o700)
        self._reports.mkdir()
        self._reports.chmod(0o1777)  # an OrdinaryUser's go there too

        changes = {
            **no_clouds(),
            "MDSFS_RUNTIME_DIR": str(self.runtime_dir),
            "MDSFS_CACHE_DIR": str(self.cache_dir),
            "MDSFS_CHANGES_DIR": None,
            "XDG_DATA_HOME": str(self.folder / "data"),
            "XDG_STATE_HOME": str(self.folder / "state"),
        }
        log = f"log_path={self._reports}/report"
        # The preload library is loaded ahead of the sanitizer's runtime.
        changes["ASAN_OPTIONS"] = f"{log}:verify_asan_link_order=0"
        changes["UBSAN_OPTIONS"] = f"{log}:print_stacktrace=1"
        changes["TSAN_OPTIONS"] = log
        self._saved = {name: os.environ.get(name) for name in changes}
        _set_environment(changes)

    def processes(self):
        """The ids of the running mdsfs processes that were started in this sandbox."""
        marker = f"MDSFS_RUNTIME_DIR={self.folder}/".encode()
        found = []
        for pid in process_ids():
            with contextlib.suppress(OSError):
                program = Path(os.readlink(f"/proc/{pid}/exe"))
                if program.name == "mdsfs" and marker in Path(f"/proc/{pid}/environ").read_bytes():
                    found.append(pid)
        return found

    def close(self):
        """Ends what still runs, and fails if a sanitizer reported."""
        kill_all(self.processes())
        _set_environment(self._saved)
        reports = "".join(path.read_text(errors="replace") for path in self._reports.iterdir())
        shutil.rmtree(self.folder, ignore_errors=True)
        if reports:
            raise AssertionError(f"a sanitizer reported on the build in {BUILD}:\n{reports[:12000]}")
