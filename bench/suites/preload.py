"""The preload library, with no FUSE, beside local disk: raw reads, listing, training, and calls elsewhere."""

import contextlib
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import harness
from driver import datasets, train

SCRIPT = Path(__file__).resolve().parents[1] / "reads.py"
TIMEOUT = 3600


class Served:
    """A local dataset, served until `stack` ends. Commands join it through `prefix`."""

    def __init__(self, bench, stack, dataset, *options):
        folder = stack.enter_context(bench.scratch())
        self.dataset, self.dir, self.cache, self.order = (
            dataset,
            folder / "ds",
            folder / "cache",
            folder / "order",
        )
        self.order.write_text("\n".join(harness.shuffled_order(dataset.path)))
        self.prefix = launcher(
            dataset.path, self.dir, "--cache-dir", self.cache, "--no-fill", "--no-hook", *options
        )
        holder = stack.enter_context(
            harness.Process("sh", "-c", "echo; exec sleep infinity", prefix=self.prefix)
        )
        holder.wait_until(holder.stdout, "the dataset", TIMEOUT)

    def measure(self, what, folder, *options, prefix=()):
        command = [sys.executable, SCRIPT, what, folder, self.order, *options]
        return json.loads(harness.run(*command, prefix=prefix, timeout=TIMEOUT).stdout)

    def taking_turns(self, folder, prefix=()):
        return [*map(str, [*prefix, sys.executable, SCRIPT, "turns", folder, self.order])]

    def local(self, what):
        return self.measure(what, self.dataset.path)

    def ours(self, what, *options):
        return self.measure(what, self.dir, *options, prefix=self.prefix)


def launcher(source, folder, *options):
    return [harness.MDSFS, "run", source, folder, "--quiet", *options, "--"]


def in_turns(bench, commands, burst, turns):
    """{name: Series} of a burst's microseconds a call. A repeat is new processes, and each one's best burst.

    They alternate every few milliseconds, because a machine's speed drifts by more than is being measured.
    """

    def repeat():
        times = {name: [] for name in commands}
        with contextlib.ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            started = {
                name: stack.enter_context(subprocess.Popen(command, **pipes))
                for name, command in commands.items()
            }
            for name, process in turns * list(started.items()):
                print(burst, file=process.stdin, flush=True)
                times[name].append(float(process.stdout.readline()))
        return {name: min(values) for name, values in times.items()}

    return bench.measure({burst: repeat}, repeats=2 * bench.repeats - 1)[burst]


def add_ratio(bench, label, results, unit="× local", **target):
    local, ours = results["local"], results["mdsfs"]
    note = f"{ours.median:.1f} µs a file; local: {local.median:.1f}"
    bench.row(label, local / ours, unit, note=note, **target)


def raw_reads(bench, label, dataset, warm_target):
    with contextlib.ExitStack() as stack:
        served = Served(bench, stack, dataset, "--no-fuse")
        harness.mdsfs("warm", served.dir, prefix=served.prefix, timeout=TIMEOUT)
        commands = {
            "local": served.taking_turns(dataset.path),
            "mdsfs": served.taking_turns(served.dir, served.prefix),
        }
        results = in_turns(bench, commands, "read all", turns=4)
        add_ratio(bench, f"open and read, cached, {label}", results, at_least=warm_target)

        def cold_local():
            harness.drop_from_memory(dataset.path)
            return served.local("cold")

        def cold_ours():
            harness.drop_from_memory(served.cache)
            return served.ours("cold", "--schedule", harness.MDS_SCHEDULE)

        results = bench.measure({"local": cold_local, "mdsfs": cold_ours})
        add_ratio(bench, "… scheduled, page cache dropped", results, "× cold local", at_least=1.5)


def scanning(bench):
    tree = datasets.raw_files(bench.scaled(100_000), 0)
    with contextlib.ExitStack() as stack:
        served = Served(bench, stack, tree, "--no-fuse")
        # Each run takes the best of three, after an import that is slower than all of them.
        results = bench.measure(
            {"local": partial(served.local, "scan"), "mdsfs": partial(served.ours, "scan")}, 1
        )
    add_ratio(bench, f"ImageFolder's scan of {len(tree.files):,} files", results, at_least=1)


def elsewhere(bench, dataset):
    """The same local files, with and without the library loaded."""
    with contextlib.ExitStack() as stack:
        fronts = {}
        for front, options in ("FUSE if it can", []), ("no FUSE", ["--no-fuse"]):
            served = Served(bench, stack, dataset, *options)
            fronts[front] = served.taking_turns(dataset.path, served.prefix)
        for call in "stat", "open and read", "a missing file":
            results = in_turns(bench, {"plain": served.taking_turns(dataset.path), **fronts}, call, turns=60)
            for front in fronts:
                slower = [(ratio - 1) * 100 for ratio in results[front] / results["plain"]]
                note = f"without the library: {results['plain'].median:.2f} µs"
                bench.row(f"outside the dataset, {front}: {call}", slower, "% slower", at_most=3, note=note)


def train_remotely(bench, link, dataset, *more, **settings):
    """With an empty cache, and the hook to learn the order."""
    with bench.scratch() as folder:
        options = [*link.options, "--no-fuse", "--cache-dir", folder / "cache", *more]
        prefix = launcher(link.source(dataset.path), folder / "ds", *options)
        return train(dataset, folder / "ds", prefix=prefix, **settings)


def training(bench):
    link, photos = bench.link(10), bench.photos()

    def side_by_side(dataset, **settings):
        """The local job starts afresh too, since a forked one has a head start."""
        local = partial(train, dataset, prefix=["env"], **settings)
        return bench.measure(
            {"local": local, "mdsfs": partial(train_remotely, bench, link, dataset, **settings)}
        )

    def add(label, results, key, target=None):
        local = results["local"][key]
        note = f"local: {local.median:.0f} images/s"
        bench.row(f"10 ms: {label}", results["mdsfs"][key] / local, "× local", at_least=target, note=note)

    add("first epoch, photos, GPU step", side_by_side(photos, gpu=True), "first", 0.95)
    for name, dataset, target in ("photos", photos, 0.87), ("PNGs", bench.pngs(10_000), 0.75):
        results = side_by_side(dataset, epochs=2)
        add(f"first epoch, {name}, CPU-bound", results, "first", target)
        add(f"second epoch, {name}, CPU-bound", results, "last", 0.97)


def run(bench):
    small = datasets.raw_files(bench.scaled(10_000), 3000, folders=20)
    raw_reads(bench, "3 KB", small, 0.8)
    raw_reads(bench, "110 KB", datasets.raw_files(bench.scaled(3000), 110_000, folders=20), 0.9)
    scanning(bench)
    elsewhere(bench, small)
    training(bench)
