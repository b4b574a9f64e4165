"""Training from a WebDAV server through rclone://, beside warm local disk and `rclone mount`.

The server is Apache's mod_dav on this machine, behind a relay. Both contenders use conda-forge's rclone,
with its limit on WebDAV requests lifted. The peer trains once, for a bounded time.
"""

import os

import harness
from driver import Skipped, peers, train
from harness import stores

ROUND_TRIP = 10
RCLONE = harness.CONDA / "bin/rclone"
WEBDAV = f"""
    LoadModule dav_module {stores.APACHE_MODULES}/mod_dav.so
    LoadModule dav_fs_module {stores.APACHE_MODULES}/mod_dav_fs.so
    MaxKeepAliveRequests 0
    DirectoryIndex disabled
    <Location />
        Dav on
    </Location>"""


def run(bench):
    if not (RCLONE.exists() and stores.APACHE):
        raise Skipped("needs apache2, and a current rclone from the conda-forge environment")
    photos = bench.photos()
    server = bench.enter_context(stores.Apache(photos.path, WEBDAV))
    env = {
        **stores.isolated_environment(),
        "PATH": f"{RCLONE.parent}:{os.environ['PATH']}",
        "RCLONE_CONFIG_DAV_TYPE": "webdav",
        "RCLONE_CONFIG_DAV_URL": server.url(port=bench.relay(server.port, ROUND_TRIP).port),
    }

    def through_mdsfs():
        with harness.Mount("rclone://dav", env=env) as mounted:
            return train(photos, mount=mounted, gpu=True, schedule=True)

    def through_rclone_mount():
        with peers.rclone("dav:", "--webdav-pacer-min-sleep=10us", env=env) as folder:
            return train(photos, folder, f"--seconds={bench.peer_seconds}", gpu=True)

    local = bench.local_with_gpu(photos)
    ours = bench.measure({"mdsfs": through_mdsfs})["mdsfs"]
    theirs = bench.measure({"rclone mount": through_rclone_mount}, repeats=1)["rclone mount"]["first"]

    label, note = f"{ROUND_TRIP} ms:", f"local: {local.median:.0f} images/s"
    bench.row(f"{label} first epoch, photos, GPU step", ours["first"] / local, "× local", 0.9, note=note)
    bench.row(f"{label} … fetched at the first batch", ours["fetched_at_first_batch"] * 100, "%")
    note = f"rclone mount: {theirs.median:.0f} images/s"
    bench.row(f"{label} … beside rclone mount", ours["first"] / theirs, "× `rclone mount`", note=note)
