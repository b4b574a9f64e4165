"""Trains on each shape of loader: on the plain folder, then with the hook on a mount. Prints the results as JSON.

    cases.py PLAIN MOUNT SECOND_MOUNT SCRATCH [CASE...]

A mount holds a copy of PLAIN under each case's name, so that every case starts with an empty cache.
"""

import contextlib
import ctypes
import gc
import hashlib
import io
import json
import math
import os
import pickle
import random
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

import mdsfs
import numpy
import shapes
import torch
from effects import Effects
from mdsfs._hook import channel, predictor, sandbox, watch
from mdsfs._hook.channel import fork_budget
from shapes import folder
from torch.utils import data

EPOCHS = 2
# The benchmark raises these.
COUNT = 120  # samples in each dataset
LOADING = {"batch_size": 4, "num_workers": 0}


class Place(NamedTuple):
    root: str
    second_root: str
    scratch: str
    context: str = "spawn"


def load(dataset, kind=data.DataLoader, **settings):
    return kind(dataset, **{**LOADING, "shuffle": "sampler" not in settings, **settings})


def seeded():
    return torch.Generator().manual_seed(1)


def sampled(sampler, **settings):
    return lambda at: load(folder(at.root), sampler=sampler(at), **settings)


def split(dataset):
    return data.random_split(dataset, [COUNT - COUNT // 4, COUNT // 4])


def in_memory():
    return data.TensorDataset(torch.rand(COUNT, 3), torch.arange(COUNT))


def with_side_effects(at):
    effects = Effects(at.scratch)
    return load(shapes.WithEffects(at.root, effects), sampler=shapes.SamplerWithEffects(COUNT, effects))


PREDICTABLE = {
    "shuffle": lambda at: load(folder(at.root)),
    "workers": lambda at: load(folder(at.root), num_workers=2),
    "persistent": lambda at: load(folder(at.root), num_workers=2, persistent_workers=True),
    "spawned": lambda at: load(
        folder(at.root), num_workers=1, persistent_workers=True, multiprocessing_context=at.context
    ),
    "generator": lambda at: load(folder(at.root), generator=seeded()),
    "unbatched": lambda at: load(folder(at.root), batch_size=None),
    "relative": lambda at: load(folder(os.path.relpath(at.root))),
    "distributed": sampled(lambda at: data.DistributedSampler(range(COUNT), 2, 1)),
    "weighted": sampled(lambda at: data.WeightedRandomSampler(range(1, COUNT + 1), COUNT)),
    "repeated": sampled(lambda at: shapes.RepeatedAugmentation(COUNT)),
    "python_shuffle": sampled(lambda at: shapes.PythonShuffle(COUNT)),
    "keeps_position": sampled(lambda at: shapes.KeepsPosition(COUNT, f"{at.scratch}/positions")),
    "shares_a_lock": sampled(lambda at: shapes.SharesALock(COUNT)),
    "collective_first": sampled(lambda at: shapes.CallsCollective(COUNT, COUNT)),
    "batch_sampler": lambda at: data.DataLoader(folder(at.root), batch_sampler=shapes.Buckets(COUNT)),
    "endless": lambda at: load(folder(at.root), shapes.EndlessLoader),
    "endless_generator": lambda at: load(folder(at.root), shapes.EndlessLoader, generator=seeded()),
    "early_break": lambda at: load(folder(at.root)),
    "validation": lambda at: [load(part) for part in split(folder(at.root))],
    "subset": lambda at: load(data.Subset(split(folder(at.root))[0], torch.arange(10, COUNT * 2 // 3))),
    "concat": lambda at: load(split(folder(at.root))[1] + shapes.Csv(at.root)),
    "two_mounts": lambda at: load(folder(at.root) + folder(at.second_root)),
    "timm": lambda at: load(shapes.Timm(at.root)),
    "ultralytics": lambda at: load(shapes.Ultralytics(at.root)),
    "coco": lambda at: load(shapes.Coco(at.root)),
    "voc": lambda at: load(shapes.voc(at.root)),
    "csv": lambda at: load(shapes.Csv(at.root)),
    "csv_read_image": lambda at: load(shapes.CsvReadImage(at.root)),
    "csv_with_mask": lambda at: load(shapes.CsvWithMask(at.root)),
    "csv_from_c": lambda at: load(shapes.CsvFromC(at.root)),
    "csv_command": lambda at: load(shapes.CsvCommand(at.root)),
    "lazy_annotations": lambda at: load(shapes.LazyAnnotations(at.root), num_workers=1),
    "labels": lambda at: load(shapes.WithLabels(at.root)),
    "wrapped": lambda at: load(shapes.Wrapper(at.root), shuffle=False),
    "numbered": lambda at: load(shapes.Numbered(at.root)),
    "clips": lambda at: load(shapes.Clips(at.root)),
    "some_frames": lambda at: load(shapes.SomeFrames(at.root)),
    "sidecars": lambda at: load(shapes.Sidecars(at.root)),
    "in_collate": lambda at: load(dataset := shapes.Paths(at.root), collate_fn=dataset.load_all),
    "raises_in_a_fork": lambda at: load(shapes.ToCuda(at.root)),
    "names_no_path": lambda at: load(shapes.NamesNoPath(at.root), num_workers=1),
    "large_shared_memory": sampled(lambda at: shapes.WritesLargeSharedMemory(COUNT)),
    "writes_files": lambda at: load(shapes.WritesFiles(at.root, f"{at.scratch}/written")),
}
CASES = {
    **PREDICTABLE,
    "draws_per_item": sampled(lambda at: shapes.DrawsPerItem(COUNT)),
    "collective_often": sampled(lambda at: shapes.CallsCollective(COUNT, 8)),
    "side_effects": with_side_effects,
    "changes_its_ways": lambda at: load(shapes.ChangesItsWays(at.root), sampler=range(COUNT)),
    "random_partner": lambda at: load(shapes.RandomPartner(at.root)),
    "in_memory": lambda at: load(in_memory()),
    "holds_odd_things": lambda at: load(shapes.HoldsOddThings(in_memory()), shuffle=False),
    "iterable": lambda at: load(shapes.Stream(at.root), shuffle=False),
}


class Observer:
    """Holds the loop while the predictor works, so that what is counted doesn't depend on the machine's load."""

    def __init__(self, mounts):
        self.mounts = mounts
        self.children, self.forks = [], 0
        self.signal = None  # to send to the script at each fork
        self.real_fork = sandbox.fork
        sandbox.fork = self.fork
        self.holds_draws = False  # workers are handed several batches before the loop gets one
        real_drew = watch.Watch.drew

        def drew(*arguments):
            may_wait = real_drew(*arguments)
            if self.holds_draws:
                self.hold(False, None)
            return may_wait

        watch.Watch.drew = drew

    def fork(self, *arguments):
        pid = self.real_fork(*arguments)
        self.children.append(pid)
        self.forks += 1
        if pid and self.signal:
            signal.raise_signal(self.signal)
        return pid

    def stats(self):
        return [json.loads(os.getxattr(mount, "user.mdsfs.stats")) for mount in self.mounts]

    def schedules(self):
        return [
            row
            for stats in self.stats()
            for row in stats.get("schedules", [])
            if not row["ended"] and not row["publisher"].endswith("ranges")
        ]

    def hold(self, endless, epoch):
        while self.children:
            pid = self.children.pop()
            if endless:
                self.wait_for(lambda row: row["epoch"] == epoch and row["position"] < COUNT < row["length"])
                continue
            with contextlib.suppress(OSError):  # the hook has ended it
                while Path(f"/proc/{pid}/comm").read_text() != "sleep\n":
                    time.sleep(0.001)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not any(map(condition, self.schedules())):
            assert time.monotonic() < deadline, self.schedules()
            time.sleep(0.01)

    def counts(self):
        everything = self.stats()
        return {key: sum(stats[key] for stats in everything) for key in ("opens", "misses")}


def one_pass(loader, model, digest, epoch, stop_at, observer):
    """Returns what it added to the mounts' counts."""
    before = observer and observer.counts()
    endless = isinstance(loader, shapes.EndlessLoader)
    if observer:
        observer.holds_draws = loader.num_workers and not endless
    for step, batch in enumerate(loader):
        if observer:
            observer.hold(endless, epoch)
        model(batch[0]).sum().backward()
        digest.update(pickle.dumps([numpy.asarray(part).tolist() for part in batch]))
        if step == stop_at:
            break
    return observer and {key: count - before[key] for key, count in observer.counts().items()}


def train(name, place, observer):
    os.makedirs(place.scratch)
    for seed in random.seed, numpy.random.seed, torch.manual_seed:
        seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    loaders = CASES[name](place)
    loaders = loaders if isinstance(loaders, list) else [loaders]
    digest, passes = hashlib.sha256(), []
    for epoch in range(EPOCHS):
        for loader in loaders:
            getattr(loader.sampler, "set_epoch", id)(epoch)
            passes.append(
                one_pass(loader, model, digest, epoch, 12 if name == "early_break" else None, observer)
            )
    owners = [owner for loader in loaders for owner in (loader.sampler, loader.dataset)]
    generators = [torch.default_generator, *(loader.generator for loader in loaders if loader.generator)]
    state = {
        "batches": digest.hexdigest(),
        "gradients": [parameter.grad.tolist() for parameter in model.parameters()],
        "generators": [
            random.getstate(),
            numpy.random.get_state(),
            [g.get_state().tolist() for g in generators],
        ],
        "state": [owner.state() for owner in owners if hasattr(owner, "state")],
    }
    result = {
        "training": {key: hashlib.sha256(repr(value).encode()).hexdigest() for key, value in state.items()}
    }
    if observer:
        result.update(passes=passes, schedules=observer.schedules())
    return result, [loader.dataset for loader in loaders]


def interrupted(root, observer):
    """Returns whether the script gets the exception that its signal handler raises while the hook is at work."""

    def time_out(_number, _frame):
        raise TimeoutError

    observer.signal = signal.SIGUSR1
    signal.signal(observer.signal, time_out)
    try:
        next(iter(load(folder(root))))
    except TimeoutError:
        return True
    finally:
        observer.signal = None
    return False


def broken_off(root):
    """Leaves a loader before its predictor has published anything. Returns what the hook says."""

    def order():
        yield from range(LOADING["batch_size"])
        signal.pause()

    gc.collect()  # an earlier loader says the same when it goes
    channel.PATIENCE_SECONDS = 0
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        loader = load(folder(root), sampler=order())
        next(iter(loader))
        del loader
    return errors.getvalue()


def with_libfabric(root, scratch, observer):
    """Returns the forks and the hook's words: with a library of that name, and once it is told to expect forks."""
    ctypes.CDLL(shutil.copy(os.environ["MDSFS_LIBRARY"], f"{scratch}/libfabric.so.1"))
    results = []
    for value in "0", "1":
        os.putenv("FI_EFA_FORK_SAFE", value)
        forks = observer.forks
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            next(iter(load(folder(root))))
        results.append([observer.forks - forks, errors.getvalue()])
    return results


def restless(root, observer):
    """Makes a new loader at each step, with no budget for forks. Returns how many forks that took."""
    dataset, forks = folder(root), observer.forks
    fork_budget.share = 1e-9
    for _ in range(20):
        next(iter(load(dataset)))
    return observer.forks - forks


def main(plain, mount, second_mount, scratch, *names):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=0, world_size=1)
    gc.freeze()
    results, datasets = {}, []
    for name in names:
        results[name] = {
            "plain": train(name, Place(plain, plain, f"{scratch}/before/{name}", "fork"), None)[0]
        }
    mdsfs.install()
    observer = Observer([mount, second_mount])
    fork_budget.share = channel.look_budget.share = math.inf  # these epochs are far shorter than real ones
    channel.PATIENCE_SECONDS = 60  # however busy the machine is
    predictor._FIRST_LEAD = 3 * COUNT  # the longest epoch here joins two datasets
    for name in names:
        gc.collect()
        forks = observer.forks
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            place = Place(f"{mount}/{name}", f"{second_mount}/{name}", f"{scratch}/after/{name}")
            result, used = train(name, place, observer)
        datasets += used  # kept, so that none is taken for an earlier one, whose line was printed
        lines = [line for line in errors.getvalue().splitlines() if line.startswith("mdsfs")]
        results[name].update(result, lines=lines, forks=observer.forks - forks)
    observer.holds_draws = False
    results["interrupted"] = interrupted(f"{mount}/{names[0]}", observer)
    results["broken_off"] = broken_off(f"{mount}/{names[0]}")
    results["libfabric"] = with_libfabric(f"{mount}/{names[0]}", scratch, observer)
    results["restless"] = restless(f"{mount}/{names[0]}", observer)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
