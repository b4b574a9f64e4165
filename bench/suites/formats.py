"""Storage formats: size, time to write, and images a second in sequential and in random order.

The images are JPEGs of 64 × 64 in 200 classes: 5,000 by default, and 100,000 with --scale 20. A rate is that
of one process that decodes one epoch. It includes listing or opening the dataset, but not the login. Local
reads are from the page cache; the others start cold, at 10 ms.
"""

import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import harness
import numpy
from driver import Skipped, datasets, peers, plots, timed
from PIL import Image

from . import _libraries

FORMATS = list(_libraries.READERS)
ORDERS = ["sequential", "random"]
WAYS = ["library, local", "library, sshfs", "ImageFolder, mdsfs run"]
LOCAL, SSHFS, MDSFS = WAYS


def small_images(count):
    def make(root):
        generator = numpy.random.default_rng(0)
        for number in range(count):
            colours = Image.fromarray(generator.integers(0, 256, (12, 12, 3), numpy.uint8))
            folder = root / f"class{number % 200:03}"
            folder.mkdir(exist_ok=True)
            colours.resize((64, 64), Image.BICUBIC).save(folder / f"{number:08}.jpg")

    return datasets.Dataset(datasets.kept(f"64x64-{count}", make))


def write(dataset, path, kind):
    """Returns the seconds until it is on the disk."""
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    if kind != "files":
        return timed(harness.mdsfs, "pack", dataset.path, path, timeout=3600)
    return timed(harness.run, "cp", "-r", dataset.path, path, timeout=3600) + timed(
        harness.run, "sync", "-f", path
    )


def read_with_library(path, kind, order, seconds):
    python = harness.CONDA / "bin/python" if kind == "parquet" else harness.PYTHON
    return float(harness.run(python, _libraries.__file__, kind, path, order, seconds, timeout=3600).stdout)


def read_over_sshfs(link, path, *arguments):
    with peers.sshfs(link, path.parent) as folder:
        return read_with_library(folder / path.name, *arguments)


def measure_library(bench, link, path, kind):
    """Returns {(way, order): Series}. Over sshfs they are too slow to repeat."""
    ways = {LOCAL: partial(read_with_library, path, kind), SSHFS: partial(read_over_sshfs, link, path, kind)}
    seconds = bench.peer_seconds / 2
    runs = {(way, order): partial(read, order, seconds) for way, read in ways.items() for order in ORDERS}
    return bench.measure(runs, repeats=1)


def make_views(folder, paths):
    """A folder for each format and order, whose files have paths of their own and so start cold."""
    folder.mkdir()
    for (kind, path), order in itertools.product(paths.items(), ORDERS):
        view = folder / f"{kind}-{order}"
        if kind != "files":
            view.mkdir()
            view /= path.name
        view.symlink_to(path)
    return folder


def listing_seconds(bench, link, folder, paths):
    """What each dataset adds to the start of a mount."""

    def index(path):
        (folder / "index").unlink(missing_ok=True)
        return timed(harness.mdsfs, "index", link.source(path), *link.options, "-o", folder / "index")

    sources = {"login": harness.write_files(folder / "login", {"file": b"x"}), **paths}
    times = bench.measure({name: partial(index, path) for name, path in sources.items()}, repeats=1)
    return {kind: max(0, times[kind].median - times["login"].median) for kind in paths}


def measure_mdsfs(bench, link, folder, paths, count):
    """Returns {"FORMAT-ORDER": Series}. With --no-fill, nothing arrives before an epoch's clock starts."""
    views, listing = make_views(folder / "views", paths), listing_seconds(bench, link, folder, paths)

    def epochs():
        with bench.scratch() as own:
            mount = [link.source(views), own / "mnt", *link.options, "--cache-dir", own / "cache"]
            script = [harness.PYTHON, Path(__file__).with_name("_image_folder.py"), own / "mnt"]
            (own / "mnt").mkdir()
            printed = harness.mdsfs(
                "run", *mount, "--unpack", "--no-fill", "--", *script, timeout=36000
            ).stdout
        return {
            name: count / (listing[name.split("-")[0]] + took) for name, took in json.loads(printed).items()
        }

    return bench.measure({"mdsfs run": epochs})["mdsfs run"]


def report(bench, kind, path, writing, rates):
    on_disk = int(harness.run("du", "-s", "--block-size=1", path).stdout.split()[0])
    bench.row(f"{kind}: size on the disk", on_disk / 1e6, "MB")
    bench.row(f"{kind}: time to write", writing, "s", note="cp -r" if kind == "files" else "mdsfs pack")
    for (way, order), rate in rates.items():
        bench.row(f"{kind}: {way}, {order}", rate, "images/s")
    ours = rates[MDSFS, "random"]
    bench.row(f"{kind}: through mdsfs, random / sequential", ours / rates[MDSFS, "sequential"], at_least=0.9)
    bench.row(
        f"{kind}: random, through mdsfs / its library over sshfs", ours / rates[SSHFS, "random"], at_least=1
    )


def run(bench):
    bench.require("sshfs")
    if not (harness.CONDA / "bin/python").exists():
        raise Skipped("needs pyarrow from the conda-forge environment, which ./bootstrap check makes")
    dataset, link = small_images(bench.scaled(5000)), bench.link(rtt_ms=10)
    folder = bench.enter_context(bench.scratch())
    paths = {kind: folder / kind / f"images.{kind}" for kind in FORMATS}
    dataset.warm()
    writing = bench.measure({kind: partial(write, dataset, path, kind) for kind, path in paths.items()})
    rates = {kind: measure_library(bench, link, path, kind) for kind, path in paths.items()}
    ours = measure_mdsfs(bench, link, folder, paths, len(dataset.files))
    for kind, path in paths.items():
        rates[kind].update({(MDSFS, order): ours[f"{kind}-{order}"] for order in ORDERS})
        report(bench, kind, path, writing[kind], rates[kind])
    for order in ORDERS:
        groups = {kind: {way: rates[kind][way, order] for way in WAYS} for kind in FORMATS}
        title = f"{len(dataset.files):,} images of 64 × 64 in {order} order, at 10 ms"
        plots.bars(bench.plot_path(order), title, "images a second", groups)
