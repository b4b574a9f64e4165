"""Other file systems to compare with, each with its caches on. `with sshfs(link, path) as folder: ...`"""

import contextlib
import getpass
import tempfile
from pathlib import Path

import harness
from harness.mounts import detach_mounts

HOUR = 3600


@contextlib.contextmanager
def mounted(make_command, env=None):
    """Yields a folder that make_command(folder, cache_folder) serves, staying in the foreground."""
    with tempfile.TemporaryDirectory(prefix="mdsfs-peer-") as temporary:
        folder, cache = Path(temporary).resolve() / "mnt", Path(temporary, "cache")
        folder.mkdir()
        cache.mkdir()
        with harness.Process(*make_command(folder, cache), env=env) as process:
            try:
                process.wait_until(lambda: harness.is_mounted(folder), "the peer to mount")
                yield folder
            finally:
                detach_mounts(folder)


def sshfs(link, path):
    timeouts = [f"{name}_timeout={HOUR}" for name in ("entry", "attr", "dcache")]
    options = ",".join(["ro", "kernel_cache", "dir_cache=yes", "dcache_max_size=10000000", *timeouts])
    return mounted(
        lambda folder, _: ["sshfs", "-f", "-F", link.config, "-o", options, link.source(path), folder]
    )


def rclone(remote, *options, env=None):
    """`remote` is an rclone connection string, which needs no configuration file."""
    tuning = ["--vfs-cache-mode=full", f"--dir-cache-time={HOUR}s", f"--attr-timeout={HOUR}s"]
    tuning += ["--read-only", "--no-checksum", "--no-modtime", "--config=/dev/null", *options]
    return mounted(
        lambda folder, cache: ["rclone", "mount", remote, folder, "--cache-dir", cache, *tuning], env
    )


def rclone_sftp(link, path):
    login = f"host=127.0.0.1,port={link.relay.port},user={getpass.getuser()},key_file={link.sshd.key}"
    return rclone(f":sftp,{login},shell_type=unix,disable_hashcheck=true:{path}")


OVER_SSH = {"sshfs": sshfs, "rclone": rclone_sftp}
