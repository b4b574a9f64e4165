"""One large file with no FUSE: from an empty cache beside FUSE, and from cached blocks beside local disk."""

import sys
from functools import partial
from pathlib import Path

import harness
from driver import datasets

SCRIPT = Path(__file__).resolve().parents[1] / "large_file.py"
RTT_MS = 30


def seconds(path, way, *options, prefix=()):
    return float(harness.run(sys.executable, SCRIPT, path, way, *options, prefix=prefix, timeout=600).stdout)


def served(bench, source, options, name, way, *script_options):
    """With an empty cache."""
    with bench.scratch() as folder:
        options = [*options, "--cache-dir", folder / "cache", "--no-fill", "--no-hook", "--quiet"]
        prefix = [harness.MDSFS, "run", source, folder / "ds", *options, "--"]
        return seconds(folder / "ds" / name, way, *script_options, prefix=prefix)


def run(bench):
    size = bench.scaled(256) << 20
    dataset, link = datasets.raw_files(1, size, folders=1), bench.link(RTT_MS)
    [name] = harness.list_files(dataset.path)

    def remote(way, *options):
        return partial(served, bench, link.source(dataset.path), [*link.options, *options], name, way)

    first = bench.measure({"mdsfs": remote("first byte", "--no-fuse")})["mdsfs"]
    bench.row(f"{RTT_MS} ms: open and first byte", first * (1000 / RTT_MS), "round trips", at_most=4)
    for way in "read, 1 MiB", "mmap, in order":
        results = bench.measure({"fuse": remote(way), "mdsfs": remote(way, "--no-fuse")})
        note = f"{size / results['mdsfs'].median / 1e6:.0f} MB/s"
        bench.row(
            f"{RTT_MS} ms: {way}", results["fuse"] / results["mdsfs"], "× FUSE", at_least=0.8, note=note
        )

    dataset.warm()
    for way in "read, 1 MiB", "read, 4 KiB", "pread, shuffled", "mmap, in order", "mmap, shuffled":
        ours = partial(
            served, bench, dataset.path, ["--no-fuse"], name, way, "--again", "--warm", harness.MDSFS
        )
        results = bench.measure(
            {"local": partial(seconds, dataset.path / name, way, "--again"), "mdsfs": ours}
        )
        note = f"{size / results['mdsfs'].median / 1e6:.0f} MB/s"
        bench.row(f"cached since the open: {way}", results["local"] / results["mdsfs"], "× local", note=note)
