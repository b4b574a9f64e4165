"""Running bench/train.py, and turning what it prints into figures."""

import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import harness
from harness.places import INSTALLED

from .results import Series

SCRIPT = Path(__file__).resolve().parents[1] / "train.py"
# A GPU that takes this many times as long as loading leaves the loader idle for a third of the time.
GPU_SLOWNESS = 1.5


def train(dataset, folder=None, *options, epochs=1, gpu=False, mount=None, schedule=False, prefix=()):
    """Trains on `folder`, which shows `dataset`, or on the dataset itself. `options` are the script's.

    `gpu` adds the simulated step. `schedule` runs mds-schedule just before the script starts. `prefix` is a
    launcher, such as [harness.MDSFS, "run", ..., "--"]. Returns:

        first, last         images a second in those epochs, from the creation of the loader's iterator
        after_first_batch   the same for the first epoch, from its first batch
        scan_seconds

    and, given the harness.Mount as `mount`:

        fetched_at_first_batch, fetched     shares of the dataset's bytes
        hits, late                          shares of the opens
    """
    folder = folder or (mount.dir if mount else dataset.path)
    arguments = [str(folder), *dataset.options, f"--epochs={epochs}", *map(str, options)]
    if gpu:
        arguments.append(f"--step={gpu_step(dataset)}")
    if folder == dataset.path:
        dataset.warm()
    if not prefix:
        _script()  # before the schedule, or the dataset would arrive during the import
    if schedule:
        harness.mds_schedule(folder, "--rank=0", "--world-size=1", "--seed=0", f"--epochs={epochs}")

    result, finished = {}, []
    with _launch(prefix, arguments) if prefix else _fork(arguments) as lines:
        for event in map(json.loads, lines):
            if event["event"] == "scan":
                result["scan_seconds"] = event["seconds"]
            elif event["event"] == "epoch":
                finished.append(event)
            elif mount and not finished:
                result["fetched_at_first_batch"] = mount.stats()["bytes_fetched"] / dataset.bytes
    result.update(_rates(finished[0], finished[-1]))
    if mount:
        stats = mount.stats()
        result["fetched"] = stats["bytes_fetched"] / dataset.bytes
        result.update({outcome: stats[outcome] / stats["opens"] for outcome in ("hits", "late")})
    return result


def _rates(first, last):
    return {
        "first": first["samples"] / first["seconds"],
        "after_first_batch": first["samples"] / (first["seconds"] - first["first_batch_seconds"]),
        "last": last["samples"] / last["seconds"],
    }


@functools.cache
def gpu_step(dataset):
    """Seconds a batch, calibrated once in a run against loading from warm local disk."""
    rate = Series(train(dataset, None, "--seconds=2")["after_first_batch"] for _ in range(3)).median
    return GPU_SLOWNESS * dataset.batch_size / rate


@functools.cache
def local_with_gpu(dataset, repeats):
    """Shared between suites, which is fair because the step sets the pace, and not the machine's mood."""
    return Series(train(dataset, gpu=True)["first"] for _ in range(repeats))


def _script():
    return importlib.import_module("train")


@contextlib.contextmanager
def _fork(arguments):
    """Runs the script in a fork of this process, so that a run imports torch only once."""
    reading, writing = os.pipe()

    def child():
        sys.stdout = open(writing, "w")
        _script().main(arguments)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    os.close(writing)
    try:
        with open(reading) as lines:
            yield lines
    except BaseException:
        process.terminate()
        raise
    finally:
        process.join()
    if process.exitcode != 0:
        raise RuntimeError(f"train.py {' '.join(arguments)} failed")


@contextlib.contextmanager
def _launch(prefix, arguments):
    command = [*map(str, prefix), sys.executable, str(SCRIPT), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        except BaseException:
            process.terminate()
            raise
    if process.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed")


def use_python_package():
    """Makes the `mdsfs` package that is being measured importable, here and in the commands that we start."""
    packages = str(INSTALLED / "share/mdsfs/python" if INSTALLED else harness.ROOT / "src/python")
    library = INSTALLED / "lib/libmds.so" if INSTALLED else harness.BUILD / ".libs/libmds.so"
    os.environ.update(MDSFS_LIBRARY=str(library), PYTHONPATH=packages)
    sys.path.insert(0, packages)


def in_fork(function, *arguments):
    """What function(*arguments) returns, from a process of its own, since this one must start no threads."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function(*arguments)))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()
