"""ResNet-50's step on this machine, and whether mdsfs can feed the step that MLPerf Storage publishes for an H100."""

import json
import shlex
import sys
from functools import partial

import harness
from driver import Series, datasets, timed, use_python_package

SAMPLE_BYTES = 114_660
H100_RATE = 400 / 0.224
BENCH = harness.ROOT / "bench"


def step_times(bench):
    python = harness.CONDA / "bin/python" if (harness.CONDA / "bin/python").exists() else sys.executable
    output = bench.output / "gpu_delays.json"
    harness.run(
        python, BENCH / "step_times.py", "--output", output, env={"OMP_NUM_THREADS": None}, timeout=3600
    )
    for entry in json.loads(output.read_text())["entries"]:
        if entry["measured_here"]:
            error = abs(entry["dummy_step_seconds"] / entry["step_seconds"] - 1)
            bench.row(
                f"ResNet-50 step, batch {entry['batch_size']}",
                entry["step_seconds"],
                "s",
                note=entry["device"],
            )
            bench.row("… the dummy model's error", error * 100, "%", at_most=2)


def feed(folder, prefix=()):
    return json.loads(
        harness.run(sys.executable, BENCH / "feed.py", folder, prefix=prefix, timeout=3600).stdout
    )


def through_mdsfs(link, dataset, warm, preload):
    with link.mount(dataset.path) as mount:
        if warm:
            mount.command("warm", timeout=3600)
        return feed(mount.dir, [harness.MDSFS, "run", "--no-hook", "--quiet", "--"] if preload else [])


def bare_copy(bench, link, dataset):
    """The samples a second that it could feed the accelerator, its login left out."""
    with bench.scratch() as folder:
        pipeline = shlex.join(link.remote("tar", "c", "-C", dataset.path, ".")) + " | tar x"
        seconds = timed(harness.run, "bash", "-o", "pipefail", "-c", pipeline, cwd=folder, timeout=3600)
    return min(H100_RATE, len(dataset.files) / (seconds - timed(harness.run, *link.remote("true"))))


def run(bench):
    use_python_package()
    step_times(bench)
    link, dataset = bench.link(10), datasets.raw_files(400 * bench.scaled(20), SAMPLE_BYTES)
    dataset.warm()
    ours = {
        (warm, preload): partial(through_mdsfs, link, dataset, warm, preload)
        for warm in (True, False)
        for preload in (False, True)
    }
    results = bench.measure(
        {**ours, "copy": partial(bare_copy, bench, link, dataset)}, max(1, bench.repeats - 1)
    )
    copy = Series(results["copy"])
    for preload, name in (False, "FUSE"), (True, "preload"):
        warm, empty = results[True, preload], results[False, preload]
        bench.row(f"Utilisation from a warm cache, {name}", warm["utilisation"] * 100, "%", at_least=90)
        note = f"the copy could feed {copy.median:.0f} of {H100_RATE:.0f} samples/s"
        bench.row(
            f"From an empty cache at 10 ms, {name}",
            empty["rate"] / copy,
            "× a bare copy",
            at_least=0.9,
            note=note,
        )
        bench.row("… utilisation", empty["utilisation"] * 100, "%")
