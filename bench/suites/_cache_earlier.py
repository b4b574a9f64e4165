"""Reads from a full cache, beside those of another release, whose `mdsfs` command MDSFS_EARLIER names.

Data that doesn't fit in memory is imitated: its pages are dropped, and a pass reads only a part of the files, so that
what the kernel reads around them is wasted, as it would be if it were pushed out again before its turn.
"""

import contextlib
import json
import os
import sys
from functools import partial
from pathlib import Path

import harness
from driver import Skipped, datasets

from . import preload

SHARE_OUT_OF_MEMORY = 16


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

    def read(self, names, preloaded, scheduled, in_memory):
        """Microseconds a file, in a pass that isn't the first."""
        self.order.write_text("\n".join(names))
        prefix = [self.command, "run", "--no-hook", "--quiet", "--"] if preloaded else []
        reader = [sys.executable, preload.SCRIPT, "cold", self.dir, self.order]
        harness.run(*reader, prefix=prefix, timeout=preload.TIMEOUT)
        if not in_memory:
            for name in () if preloaded else names:
                with open(self.dir / name, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            preload.drop_from_memory(self.cache)
        options = ["--schedule", self.command.with_name("mds-schedule")] if scheduled else []
        return json.loads(harness.run(*reader, *options, prefix=prefix, timeout=preload.TIMEOUT).stdout)


def compare(bench, label, dataset, commands):
    order = harness.shuffled_order(dataset.path)
    part = order[: max(len(order) // SHARE_OUT_OF_MEMORY, 1)]
    cases = {
        "in memory": (order, False, True),
        "out of memory, scheduled": (part, True, False),
        "out of memory, unscheduled": (part, False, False),
    }
    with contextlib.ExitStack() as stack:
        mounts = {name: Warmed(bench, stack, command, dataset) for name, command in commands.items()}
        for case, (names, scheduled, in_memory) in cases.items():
            for front, preloaded in ("mdsfs run", True), ("a plain mount", False):
                settings = names, preloaded, scheduled, in_memory
                ways = {name: partial(mount.read, *settings) for name, mount in mounts.items()}
                earlier, ours = bench.measure(ways).values()
                note = f"{ours.median:.1f} µs a file; earlier: {earlier.median:.1f}"
                bench.row(f"{label}, {front}, {case}", earlier / ours, "× earlier", at_least=0.95, note=note)


def run(bench):
    if "MDSFS_EARLIER" not in os.environ:
        raise Skipped("set MDSFS_EARLIER to another release's mdsfs command")
    commands = {"earlier": os.environ["MDSFS_EARLIER"], "ours": harness.MDSFS}
    compare(bench, "Photos", datasets.linked_photos(bench.scaled(12_000)), commands)
    compare(bench, "3 KB", datasets.raw_files(bench.scaled(10_000), 3000, folders=20), commands)
