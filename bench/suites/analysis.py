"""Where a step's time goes, by bench/analyze.py: on local disk, over sshfs, and through mdsfs, at 10 ms."""

import json
import sys

import harness
from driver import peers
from driver.training import gpu_step

WORKERS = 2


def run(bench):
    import analyze

    bench.require("sshfs")
    link, photos = bench.link(10), bench.photos()
    options = [f"--batch-size={photos.batch_size}", f"--workers={WORKERS}", f"--step={gpu_step(photos)}"]

    def stages(folder, steps, prefix=()):
        command = [sys.executable, analyze.__file__, folder, f"--steps={bench.scaled(steps)}", *options]
        return json.loads(harness.run(*command, prefix=prefix, timeout=3600).stdout)

    photos.warm()
    runs = {"local disk": stages(photos.path, 100)}
    with peers.sshfs(link, photos.path) as folder:
        runs["sshfs"] = stages(folder, 12)
    with link.mount(photos.path) as mount:
        runs["mdsfs"] = stages(mount.dir, 100, [harness.MDSFS, "run", "--quiet", "--"])
    for name, seconds in runs.items():
        for stage, value in seconds.items():
            bench.row(f"{name}: {stage}", value * 1000, "ms a step")
    analyze.plot(bench.plot_path("step"), runs, WORKERS)
