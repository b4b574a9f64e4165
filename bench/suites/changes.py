"""The write layer: what it costs a job that only reads, and how fast it writes beside local disk."""

import sys
from functools import partial
from pathlib import Path

import harness
from driver import train

SCRIPT = Path(__file__).resolve().parents[1] / "writes.py"
FRONTS = {"FUSE and preload": [], "no FUSE": ["--no-fuse"], "FUSE alone": ["--no-preload"]}


def launcher(source, folder, *options):
    kept = [] if "--read-only" in options else ["--changes-dir", folder / "changes"]
    return [
        harness.MDSFS,
        "run",
        source,
        folder / "ds",
        "--quiet",
        "--cache-dir",
        folder / "cache",
        *kept,
        *options,
        "--",
    ]


def write(bench, options, *arguments):
    """With no options, on the disk that the changes would be on."""
    with bench.scratch() as folder:
        harness.write_files(folder / "source", {"train/sample": b""})
        prefix = [] if options is None else launcher(folder / "source", folder, "--no-hook", *options)
        place = folder / ("ds/train" if prefix else "source/train")
        return float(harness.run(sys.executable, SCRIPT, place, *arguments, prefix=prefix).stdout)


def writing(bench, label, target, count, size, *options):
    fronts = {"local": None, **FRONTS}
    contenders = {name: partial(write, bench, front, count, size, *options) for name, front in fronts.items()}
    seconds = bench.measure(contenders, repeats=2 * bench.repeats + 1)
    note = f"local: {seconds['local'].median / count * 1e6:,.0f} µs a file"
    for front in FRONTS:
        held = None if front == "FUSE alone" else target
        bench.row(f"{label}, {front}", seconds["local"] / seconds[front], "× local", at_least=held, note=note)


def train_remotely(bench, link, dataset, *options, changed=False, **settings):
    with bench.scratch() as folder:
        prefix = launcher(link.source(dataset.path), folder, *link.options, *options)
        if changed:
            prefix += ["sh", "-ec", f'touch {folder}/ds/labels.cache; exec "$@"', "sh"]
        return train(dataset, folder / "ds", prefix=prefix, **settings)


def training(bench, label, dataset, key, **settings):
    job = partial(train_remotely, bench, bench.link(10), dataset, **settings)
    results = bench.measure(
        {"read-only": partial(job, "--read-only"), "none": job, "one": partial(job, changed=True)}
    )
    base = results["read-only"][key]
    for name, changes, target in ("none", "no changes", 0.98), ("one", "with a change", None):
        note = f"read-only: {base.median:.0f} images/s"
        bench.row(f"{label}, {changes}", results[name][key] / base, "× read-only", at_least=target, note=note)


ROWS = {
    "small": lambda bench: writing(bench, "Writing 4 KiB files", 0.5, bench.scaled(3000), 4096),
    "large": lambda bench: writing(
        bench, "Writing and syncing 256 MiB", 0.9, bench.scaled(1), 256 << 20, "--sync"
    ),
    "photos": lambda bench: training(
        bench, "Photos at 10 ms, GPU step, first epoch", bench.photos(1000), "first", gpu=True
    ),
    "pngs": lambda bench: training(
        bench, "PNGs, CPU-bound, second epoch", bench.pngs(10_000), "last", epochs=2
    ),
}


def run(bench):
    for name in bench.chosen(ROWS):
        ROWS[name](bench)
