"""Batch sizes by worker counts, for PyTorch's DataLoader and ours, on local disk and from an empty cache at 10 ms."""

import contextlib
import itertools
import os
import time
import warnings
from functools import partial

from driver import in_fork, plots, use_python_package

BATCH_SIZES = 8, 32
PLACES = "local", "mdsfs"
LOADERS = "PyTorch", "ours"


def load_epoch(folder, loader_name, batch_size, workers):
    import mdsfs
    import torch
    import train
    from torchvision import datasets, transforms

    dataset = datasets.ImageFolder(folder, transforms.Compose(train.TRANSFORMS["imagenet"]))
    make = mdsfs.DataLoader if loader_name == "ours" else torch.utils.data.DataLoader
    began = time.perf_counter()
    loader = make(dataset, batch_size, sampler=mdsfs.Sampler(dataset), num_workers=workers)
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - began)


def rate(link, photos, place, *settings):
    with link.mount(photos.path) if place == "mdsfs" else contextlib.nullcontext() as mount:
        return in_fork(load_epoch, mount.dir if mount else photos.path, *settings)


def run(bench):
    use_python_package()
    import train  # noqa: F401 - once, for every fork

    warnings.filterwarnings("ignore", "This DataLoader will create")
    cores = len(os.sched_getaffinity(0))
    worker_counts = [2**power for power in range(cores.bit_length() + 1)]
    link, photos = bench.link(10), bench.photos(640)
    photos.warm()
    grid = list(itertools.product(PLACES, LOADERS, BATCH_SIZES, worker_counts))
    results = bench.measure({key: partial(rate, link, photos, *key) for key in grid}, repeats=1)

    # The best of many is partly luck, so the two winners are measured afresh, taking turns.
    for place in PLACES:
        best = {
            loader: max(
                (key for key in grid if key[:2] == (place, loader)), key=lambda key: results[key].median
            )
            for loader in LOADERS
        }
        rates = bench.measure(
            {loader: partial(rate, link, photos, *key) for loader, key in best.items()}, 2 * bench.repeats + 1
        )
        for loader, (*_, batch_size, workers) in best.items():
            note = f"batch {batch_size}, {workers} workers"
            bench.row(f"{place}: {loader}, best", rates[loader], "images/s", note=note)
        bench.row(f"{place}: ours beside PyTorch's", rates["ours"] / rates["PyTorch"], at_least=1)
    for key in grid:
        bench.row("{}: {}, batch {}, {} workers".format(*key), results[key], "images/s")

    curves = {
        "{}, {}, batch {}".format(*key): {workers: results[(*key, workers)] for workers in worker_counts}
        for key in itertools.product(PLACES, LOADERS, BATCH_SIZES)
    }
    speed_ups = {
        name: {workers: rates / curve[1] for workers, rates in curve.items()}
        for name, curve in curves.items()
    }
    plots.lines(bench.plot_path("throughput"), "\nLoading photos", "workers", "images/s", curves)
    plots.lines(bench.plot_path("speed-up"), "\nSpeed-up", "workers", "× one worker", speed_ups)
