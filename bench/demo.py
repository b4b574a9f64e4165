"""./bootstrap demo: first epochs over a slow link, all on this machine. It leaves nothing running."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import driver
import harness
import numpy
from driver import datasets, peers
from driver.training import GPU_SLOWNESS

SCRIPT = Path(__file__).with_name("demo_train.py")
PHOTOS, REPEATS = 3000, 3
ROWS, ROW_SHAPE = 3000, (3, 160, 160)
RTT_MS = 10
EPOCH_SECONDS = 7  # at most, from local disk with no GPU, so that a slow machine takes no longer
SSHFS_SECONDS = 3


def photo_files():
    """Making photos is slow, so each has several names, which mdsfs and sshfs fetch one by one."""

    def make(root):
        originals = datasets.photos(PHOTOS // REPEATS)
        for repeat in range(REPEATS):
            for path in map(Path, originals.files):
                (root / path.parent).mkdir(exist_ok=True)
                os.link(originals.path / path, root / path.parent / f"{repeat}{path.name}")

    return datasets.Dataset(datasets.kept(f"demo-photos-{PHOTOS}", make))


def large_file():
    def make(root):
        generator = numpy.random.default_rng(0)
        numpy.save(root / "images.npy", generator.integers(0, 256, (ROWS, *ROW_SHAPE), numpy.uint8))
        numpy.save(root / "labels.npy", generator.integers(0, 20, ROWS))

    return datasets.Dataset(datasets.kept(f"demo-npy-{ROWS}", make))


def train(folder, *options, launcher=()):
    """Every contender runs this same command, in a new process."""
    with harness.Process(*launcher, sys.executable, SCRIPT, folder, *options) as job:
        return json.loads(job.wait(timeout=None).stdout)


def from_local_disk(dataset, *options):
    dataset.warm()
    return train(dataset.path, *options)


def show(name, result, local, remark=None):
    remark = remark or f"loss {result['loss']:.8f}"
    print(
        f"    {name:12}{result['rate']:6,.0f} images/s{result['rate'] / local['rate']:7.2f} × local    {remark}"
    )


class Demo(driver.Bench):
    def __init__(self):
        super().__init__("demo")
        self.has_sshfs = shutil.which("sshfs") and os.access("/dev/fuse", os.R_OK | os.W_OK)

    def compare(self, dataset, local, *options, cache_size="1G"):
        link = self.link(RTT_MS)
        show("local disk", local, local)
        with self.scratch() as scratch:
            folder, cache = scratch / "ds", scratch / "cache"
            settings = [*link.options, f"--cache-dir={cache}", f"--cache-size={cache_size}", "--quiet"]
            launcher = [harness.MDSFS, "run", link.source(dataset.path), folder, *settings, "--"]
            ours = train(folder, *options, launcher=launcher)
        show("mdsfs run", ours, local)
        if ours["loss"] != local["loss"]:
            sys.exit(
                f"The losses differ: {local['loss']!r} and {ours['loss']!r}. Please report that as a bug."
            )
        if self.has_sshfs:
            with peers.sshfs(link, dataset.path) as folder:
                theirs = train(folder, *options, f"--seconds={SSHFS_SECONDS}")
            show("sshfs", theirs, local, f"stopped after {SSHFS_SECONDS} s")


INTRODUCTION = f"""
{os.path.relpath(SCRIPT)} is a plain PyTorch script with shuffle=True and two workers. Each line below
is its first epoch on generated data: from local files that are already in memory, or with an empty
cache from a throwaway sshd on this machine, {RTT_MS} ms away."""
GPU_BOUND = f"""
1. The GPU sets the pace, on {PHOTOS:,} JPEG files. This is the case that the README claims.
   The GPU is a sleep, {GPU_SLOWNESS} times as long as it takes to load a batch from local disk."""
LARGE_FILE = f"""
2. The same GPU, on {ROWS:,} rows of one large mapped .npy file. The cache can hold a quarter of it."""
CPU_BOUND = f"""
3. The processor sets the pace: the JPEGs, with no GPU. Expect less than local speed where cores are
   short, since fetching, and here the server too, share {len(os.sched_getaffinity(0))} cores with decoding."""
ENDING = f"""
Each loss through mdsfs equals local disk's, to the last bit. On your own data:

    {os.path.relpath(harness.MDSFS)} run HOST:/data ./ds -- python train.py ./ds"""


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    photos, rows = photo_files(), large_file()
    print(INTRODUCTION)
    with Demo() as demo:
        if not demo.has_sshfs:
            print("sshfs is left out: it needs to be installed, and /dev/fuse to open.")
        cpu_bound = from_local_disk(photos, f"--seconds={EPOCH_SECONDS}")
        if cpu_bound["samples"] < PHOTOS:
            print(f"To save time on this machine, each epoch stops after {cpu_bound['samples']:,} samples.")
        length = f"--samples={cpu_bound['samples']}"
        gpu = length, f"--gpu={cpu_bound['rate'] / GPU_SLOWNESS}"

        print(GPU_BOUND)
        demo.compare(photos, from_local_disk(photos, *gpu), *gpu)
        print(LARGE_FILE)
        demo.compare(rows, from_local_disk(rows, *gpu), *gpu, cache_size=rows.bytes // 4)
        print(CPU_BOUND)
        demo.compare(photos, cpu_bound, length)
    print(ENDING)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
