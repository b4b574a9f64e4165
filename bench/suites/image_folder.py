"""mdsfs.ImageFolder on a million files: the time to make it, and what a forked worker copies of it."""

import shlex
import time
from functools import partial
from pathlib import Path

import harness
from driver import in_fork, use_python_package

MB = 1e6


def private_bytes():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Private_Dirty"))


def growth_over_an_epoch(dataset):
    before = private_bytes()
    for index in range(len(dataset)):
        dataset[index]
    return private_bytes() - before


def measure(image_folder, folder):
    began = time.perf_counter()
    dataset = image_folder(folder, loader=len)
    return {"seconds": time.perf_counter() - began, "growth": in_fork(growth_over_an_epoch, dataset) / MB}


def run(bench):
    use_python_package()
    import mdsfs
    import torchvision

    files = bench.scaled(1000)
    server = shlex.quote(str(harness.BUILD / "synthetic-sftp"))
    with harness.Mount(f"synthetic:/1000x{files}", "--ssh-command", server) as mount:
        ours = bench.measure({"mdsfs": partial(in_fork, measure, mdsfs.ImageFolder, mount.dir)})["mdsfs"]
        theirs = in_fork(measure, torchvision.datasets.ImageFolder, mount.dir)
    label = f"mdsfs.ImageFolder of {1000 * files:,} files"
    bench.row(label, ours["seconds"], "s", at_most=1, note=f"torchvision's: {theirs['seconds']:.1f} s")
    note = f"torchvision's: {theirs['growth']:.0f} MB"
    bench.row("… a forked worker's growth in an epoch", ours["growth"], "MB", at_most=2, note=note)
