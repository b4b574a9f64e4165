"""Mounts that always get cleaned up."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .commands import Closing, mdsfs, run


def mount_points(pid="self"):
    """Read from /proc, because looking at a mount whose server is stuck would hang."""
    lines = Path(f"/proc/{pid}/mounts").read_bytes().splitlines()
    escaped = (line.split(b" ")[1] for line in lines)
    plain = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path) for path in escaped)
    return [Path(os.fsdecode(path)) for path in plain]


def is_mounted(path):
    return Path(os.path.abspath(path)) in mount_points()


def detach_mounts(folder):
    """Takes away the FUSE mounts at or below `folder`, dead or alive."""
    for path in reversed(mount_points()):
        if path.is_relative_to(folder):
            run("fusermount3", "-u", "-z", path, check=False)


class Mount(Closing):
    """`mdsfs mount SOURCE DIR OPTIONS`, with a DIR, a cache folder and a log of its own unless given.

    `user` is an OrdinaryUser, whose mount only that user's commands can see. `prefix` and `env` are for the
    mount command, as in run(). With `check` off a failure is left in self.result. close() fails if the server
    restarted, unless self.may_restart is set.
    """

    def __init__(
        self,
        source,
        *options,
        dir=None,
        cache=None,
        user=None,
        prefix=(),
        env=None,
        check=True,
        may_restart=False,
    ):
        self.folder = Path(tempfile.mkdtemp(prefix="mdsfs-mount-")).resolve()
        self.dir = Path(dir or self.folder / "mnt")
        self.cache = Path(cache or self.folder / "cache")
        self.log_path = self.folder / "log"
        self.may_restart = may_restart
        self._user = user
        self._as_user = user.prefix if user else ()
        self._env = {"MDSFS_RUNTIME_DIR": os.environ.get("MDSFS_RUNTIME_DIR"), **(env or {})}
        if not dir:
            self.dir.mkdir()
        if user:
            user.give(self.folder)
        began = time.perf_counter()
        try:
            arguments = [source, self.dir, "--cache-dir", self.cache, "--log", self.log_path, *options]
            self.result = mdsfs(
                "mount", *arguments, prefix=[*self._as_user, *prefix], env=self._env, check=check
            )
        except BaseException:
            self._remove()
            raise
        self.seconds = time.perf_counter() - began

    def mounted(self):
        return self.dir in mount_points(self._user.pid if self._user else "self")

    def command(self, name, *options, **settings):
        """`mdsfs NAME DIR OPTIONS`, as the mount's user."""
        return mdsfs(name, self.dir, *options, prefix=self._as_user, env=self._env, **settings)

    def xattr(self, key, path=""):
        """user.mdsfs.KEY of a path inside the mount, as text."""
        name = f"user.mdsfs.{key}"
        if self._user:
            return self._user.run("getfattr", "--only-values", "-n", name, self.dir / path).stdout
        return os.getxattr(self.dir / path, name).decode()

    def stats(self):
        return json.loads(self.xattr("stats"))

    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def _restarts(self):
        # In a command, which can be timed out if the server is stuck.
        getfattr = ["getfattr", "--only-values", "-n", "user.mdsfs.restarts", self.dir]
        return int(run(*getfattr, prefix=self._as_user, check=False, timeout=20).stdout or 0)

    def unmount(self, *options):
        restarts = self._restarts()
        self.command("unmount", *options)
        if restarts and not self.may_restart:
            raise AssertionError(f"the server restarted {restarts} times:\n{self.log()}")

    def _remove(self):
        if self.mounted():
            run("fusermount3", "-u", "-z", self.dir, prefix=self._as_user, check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self):
        try:
            if self.mounted():
                self.unmount("--force")
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._remove()
