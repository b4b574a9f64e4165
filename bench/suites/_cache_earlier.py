"""Reads from a full cache, beside those of another release, whose `mdsfs` command MDSFS_EARLIER names.

`after_dropping` imitates data that doesn't fit in memory: its pages are dropped, and a pass reads only a part of the
files, so that what the kernel reads around them is wasted. The files' inodes stay in memory, and the kernel has nothing
to push out. `short_of_memory` does the real thing, and so takes nearly all of the machine's memory while it runs.
"""

import contextlib
import itertools
import json
import os
import sys
from functools import partial
from pathlib import Path

import harness
from driver import Skipped, datasets

from . import preload

SHARE_OUT_OF_MEMORY = 16
BALLAST = harness.ROOT / "bench/ballast.py"
FRONTS = {"mdsfs run": True, "a plain mount": False}


class Warmed:
    """A release's mount of a local dataset, with all of it in the cache, until `stack` ends."""

    def __init__(self, bench, stack, command, dataset):
        folder = stack.enter_context(bench.scratch())
        self.command, self.dir, self.cache = Path(command), folder / "ds", folder / "cache"
        self.order = folder / "order"
        self.dir.mkdir()
        harness.run(command, "mount", dataset.path, self.dir, "--cache-dir", self.cache, "--no-fill")
        stack.callback(harness.run, command, "unmount", self.dir)
        harness.run(command, "warm", self.dir, timeout=preload.TIMEOUT)

    def read(self, names, preloaded, scheduled=False):
        """Microseconds a file."""
        self.order.write_text("\n".join(names))
        prefix = [self.command, "run", "--no-hook", "--quiet", "--"] if preloaded else []
        options = ["--schedule", self.command.with_name("mds-schedule")] if scheduled else []
        reader = [sys.executable, preload.SCRIPT, "cold", self.dir, self.order, *options]
        return json.loads(harness.run(*reader, prefix=prefix, timeout=preload.TIMEOUT).stdout)

    def read_again(self, names, preloaded, scheduled, dropped):
        self.read(names, preloaded)
        if dropped:
            for name in () if preloaded else names:
                with open(self.dir / name, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            harness.drop_from_memory(self.cache)
        return self.read(names, preloaded, scheduled)

    def read_next(self, names, count, *settings):
        return self.read(itertools.islice(names, count), *settings)


def releases():
    if "MDSFS_EARLIER" not in os.environ:
        raise Skipped("set MDSFS_EARLIER to another release's mdsfs command")
    return {"earlier": os.environ["MDSFS_EARLIER"], "ours": harness.MDSFS}


def add_row(bench, label, ways):
    earlier, ours = bench.measure(ways).values()
    note = f"{ours.median:.1f} µs a file; earlier: {earlier.median:.1f}"
    bench.row(label, earlier / ours, "× earlier", at_least=0.95, note=note)


def compare(bench, label, commands, dataset):
    order = harness.shuffled_order(dataset.path)
    part = order[: max(len(order) // SHARE_OUT_OF_MEMORY, 1)]
    cases = {
        "in memory": (order, False, False),
        "pages dropped, scheduled": (part, True, True),
        "pages dropped, unscheduled": (part, False, True),
    }
    with contextlib.ExitStack() as stack:
        mounts = {name: Warmed(bench, stack, command, dataset) for name, command in commands.items()}
        for case, (names, scheduled, dropped) in cases.items():
            for front, preloaded in FRONTS.items():
                settings = names, preloaded, scheduled, dropped
                ways = {name: partial(mount.read_again, *settings) for name, mount in mounts.items()}
                add_row(bench, f"{label}, {front}, {case}", ways)


def after_dropping(bench):
    commands = releases()
    compare(bench, "Photos", commands, datasets.linked_photos(bench.scaled(12_000)))
    compare(bench, "3 KB", commands, datasets.raw_files(bench.scaled(10_000), 3000, folders=20))


def short_of_memory(bench):
    """The releases take turns at a quarter of an epoch, with memory for a fifth of one's cache."""
    commands, photos = releases(), datasets.linked_photos(bench.scaled(48_000))
    cases = list(itertools.product(("scheduled", "unscheduled"), FRONTS.items()))
    order = harness.shuffled_order(photos.path, epochs=bench.repeats)
    with contextlib.ExitStack() as stack:
        mounts = {name: Warmed(bench, stack, command, photos) for name, command in commands.items()}
        orders = {name: iter(order) for name in mounts}
        os.sync()
        ballast = stack.enter_context(
            harness.Process(sys.executable, BALLAST, max(photos.bytes // 5, 1 << 30))
        )
        ballast.wait_until(ballast.stdout, timeout=preload.TIMEOUT)
        for case, (front, preloaded) in cases:
            settings = len(photos.files) // len(cases), preloaded, case == "scheduled"
            ways = {name: partial(mount.read_next, orders[name], *settings) for name, mount in mounts.items()}
            add_row(bench, f"Photos, {front}, short of memory, {case}", ways)
            if not ballast.running():
                raise RuntimeError("the kernel ended the ballast; run this outside any limit on memory")
