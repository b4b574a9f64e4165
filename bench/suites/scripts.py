"""Scripts with no sampler to run ahead, under mdsfs run, beside local disk and sshfs; and mdsfs's own advice.

The jobs are in bench/scripts.py. Each runs over SSH at 30 ms and 400 Mbit/s, with an empty cache of a quarter of
the data, and is timed from before it lists its files. `--rows` takes the names in ROWS, and `--peer-seconds 0`
leaves sshfs out. Most also run for a few seconds with --no-hook, to see what the verdict says of each run.
"""

import json
from functools import partial
from typing import NamedTuple

import harness
from driver import Skipped, datasets, peers, use_python_package

RTT, BANDWIDTH = 30, 50_000_000
PEER_SECONDS = 2  # at most: there are many rows
PYTHON = harness.CONDA / "bin/python"
SCRIPTS = harness.ROOT / "bench/scripts.py"
COUNTS = {"photos": 3000, "shards": 8, "tables": 48, "sounds": 80}


class Job(NamedTuple):
    name: str
    kind: str
    step: float = 0.1
    steps: int = 80
    # The verdicts that are true of it, under mdsfs run and with --no-hook.
    on: str = "not_waiting"
    off: str = "no_schedule"

    @property
    def is_cut(self):
        """Whether a few seconds of it tell what all of it would, as they don't where shards are waited for."""
        return self.kind == "photos"


class Setup(NamedTuple):
    launcher: tuple | None = ()  # its options; None for a plain mount
    mount: tuple = ()
    is_warmed: bool = False
    is_near: bool = False  # at 1 ms, with no limit


UNDER_RUN, NO_HOOK = Setup(), Setup(("--no-hook",))
# Words of a cure, and what a user does about them.
CURES = {
    "Start the job with mdsfs run": UNDER_RUN,
    "add --seed-samples": Setup(("--seed-samples",)),
    "Raise --memory": UNDER_RUN,
    "Raise --bandwidth-limit": UNDER_RUN,
    "Raise --cache-size": UNDER_RUN,
    "move the data nearer": Setup(is_near=True),
    "fill it with mdsfs warm": Setup(mount=("--cache-size=1T",), is_warmed=True),
}


class Suite:
    def __init__(self, bench):
        self.bench, self.link = bench, bench.link(RTT, BANDWIDTH)
        self.peer_seconds = min(bench.peer_seconds, PEER_SECONDS)

    def data(self, kind):
        count = self.bench.scaled(COUNTS[kind])
        return datasets.kept(
            f"scripts-{kind}-{count}", lambda root: harness.run(PYTHON, SCRIPTS, "make", kind, root, count)
        )

    def run(self, job, folder, *limit, launcher=()):
        script = [PYTHON, SCRIPTS, "run", job.name, folder, job.step, self.bench.scaled(job.steps), *limit]
        result = json.loads(harness.run(*launcher, *script, env={"HF_HUB_OFFLINE": 1}, timeout=3600).stdout)
        waits = result["waits"]
        return {
            "rate": len(waits) / result["seconds"],
            "seconds": result["seconds"],
            "first": waits[0] if waits else result["seconds"],
            "stall": max(waits[1:], default=0),
            "files": result["loaded"] / result["seconds"],
            "digest": hash(tuple(result["digests"])),
        }

    def local(self, job):
        source = self.data(job.kind)
        for path in {path.stat().st_ino: path for path in source.rglob("*.*")}.values():
            path.read_bytes()
        return self.run(job, source)

    def sshfs(self, job, *limit):
        with peers.sshfs(self.link, self.data(job.kind)) as folder:
            return self.run(job, folder, *limit)

    def ours(self, job, setup=UNDER_RUN, limit=(), advice=None):
        """Adds the stats to `advice`."""
        source = self.data(job.kind)
        size = sum(path.stat().st_size for path in source.rglob("*.*"))
        launcher = [] if setup.launcher is None else [harness.MDSFS, "run", "--quiet", *setup.launcher, "--"]
        link = self.bench.link(1) if setup.is_near else self.link
        with link.mount(source, f"--cache-size={size // 4}", *setup.mount) as mount:
            if setup.is_warmed:
                mount.command("warm", timeout=3600)
            figures = self.run(job, mount.dir, *limit, launcher=launcher)
            stats = mount.stats()
        if advice is not None:
            advice.append(stats)
        return {
            **figures,
            "foreseen": 100 * (1 - stats["misses"] / stats["opens"]),
            "moved": stats["read_amplification"],
            "link": stats["bytes_served"] / figures["seconds"] / BANDWIDTH,
            "own": figures["seconds"] - stats["wait_unforeseen_seconds"],
        }

    def speed(self, label, job, at_least, is_sshfs_cut=True):
        told = []
        contenders = {"local": partial(self.local, job), "mdsfs": partial(self.ours, job, advice=told)}
        if self.peer_seconds:
            contenders["sshfs"] = partial(self.sshfs, job, self.peer_seconds * is_sshfs_cut)
        results = self.bench.measure(contenders)
        local, ours = results["local"], results["mdsfs"]
        if ours["digest"] != local["digest"]:
            raise RuntimeError(f"{job.name}: the batches differ from those on local disk")
        note = f"first batch {ours['first'].median:.2f} s; longest later wait {ours['stall'].median:.2f} s"
        note += f"; {ours['foreseen'].median:.1f}% of opens foreseen; {ours['moved'].median:.2f} × the bytes"
        if "sshfs" in results:
            note += f"; sshfs: {(results['sshfs']['rate'] / local['rate']).median:.2f} × local"
        self.bench.row(label, ours["rate"] / local["rate"], "× local", at_least=at_least, note=note)
        self.without_hook(job, ours, told)
        return results

    def verdicts(self, told, expected):
        right = [100 * (stats["verdict"] == word) for stats, word in zip(told, expected)]
        note = ", ".join(stats["verdict"] for stats in told)
        self.bench.row("… verdicts that name the cause", sum(right) / len(right), "%", 100, note=note)

    def without_hook(self, job, on, told):
        """Holds the verdicts against the job's; and the run `on`, which was `told` those, against one without."""
        expected = [job.on] * len(told) + [job.off]
        off = self.ours(job, NO_HOOK, [2 * PEER_SECONDS] * 2 * job.is_cut, told)
        self.verdicts(told, expected)
        if "Drop --no-hook" in told[-1]["cure"]:
            self.bench.row(
                "… following the advice to drop --no-hook", on["link"] / off["link"], "× before", 1.1
            )

    def manifest(self):
        job, told = Job("manifest", "photos", 0, on="bandwidth"), []
        ours = self.bench.measure({"mdsfs": partial(self.ours, job, advice=told)})["mdsfs"]
        note = f"{ours['files'].median:.0f} files a second"
        if self.peer_seconds:
            note += f"; sshfs: {self.sshfs(job, 0, self.peer_seconds)['files']:.0f}"
        self.bench.row(
            "a scan of each file, in a manifest's order", ours["link"], "× the link", 0.9, note=note
        )
        self.without_hook(job, ours, told)

    def hub_shuffled(self):
        label = "datasets with streaming=True and shuffle"
        job = Job("hub_shuffled", "tables", 0.1, 170, "bandwidth", "idle_link")
        results = self.speed(label, job, None, is_sshfs_cut=False)
        added = [ours - local for ours, local in zip(results["mdsfs"]["stall"], results["local"]["stall"])]
        self.bench.row("… its longest later wait, less local disk's", added, "s", at_most=0.1)

    def nothing_to_find(self, label, name):
        """The waits for the source are left out, since they vary by more than looking takes."""
        job = Job(name, "photos", 0, 12)
        results = self.bench.measure({"on": partial(self.ours, job), "off": partial(self.ours, job, NO_HOOK)})
        on, off = results["on"], results["off"]
        shares = [100 * (a - b) / seconds for a, b, seconds in zip(on["own"], off["own"], off["seconds"])]
        note = f"of {off['seconds'].median:.1f} s, beside --no-hook"
        self.bench.row(f"the cost of looking, {label}", shares, "%", at_most=1, note=note)

    def advice(self, label, job, setup, cause):
        """Runs the job, and then again with what its cure names first."""
        told = []

        def both():
            before = self.ours(job, setup, [2 * PEER_SECONDS], told)
            cure = told[-1]["cure"]
            named = sorted((words for words in CURES if words in cure), key=cure.index)
            if not named:
                raise RuntimeError(f"{job.name}: no advice to follow in {told[-1]['verdict_text']} {cure}")
            after = self.ours(job, CURES[named[0]], [2 * PEER_SECONDS])
            told[-1]["followed"] = named[0]
            return after["rate"] / before["rate"]

        gain = self.bench.measure({"mdsfs": both})["mdsfs"]
        note = f"{told[-1]['verdict']}: {told[-1]['followed']}"
        self.bench.row(f"following the advice: {label}", gain, "× before", at_least=1.1, note=note)
        self.verdicts(told, [cause] * len(told))


def row(method, *arguments):
    return lambda suite: method(suite, *arguments)


def speed(label, *job, at_least=0.93, **verdicts):
    return row(Suite.speed, label, Job(*job, **verdicts), at_least)


def advice(label, job, setup=UNDER_RUN, cause="no_schedule"):
    return row(Suite.advice, label, job, setup, cause)


ROWS = {
    "plain_loop": speed("a loop over a shuffled list", "plain_loop", "photos"),
    "thread_pool": speed("a thread pool, through a permutation", "thread_pool", "photos"),
    "process_pool": speed("a process pool, handed each path", "process_pool", "photos"),
    "data_frame": speed("the rows of a shuffled pandas frame", "data_frame", "photos"),
    "iterable": speed("an IterableDataset over paths", "iterable", "photos"),
    "scan": speed(
        "a dataset that checks each image and label first", "scan", "photos", at_least=0.7, on="bandwidth"
    ),
    "manifest": Suite.manifest,
    "hub_stream": speed(
        "datasets with streaming=True, on Parquet", "hub_stream", "tables", 0.2, off="idle_link"
    ),
    "hub_shuffled": Suite.hub_shuffled,
    "two_folders": speed("images and labels in step, by number", "two_folders", "photos", off="not_waiting"),
    "row_groups": speed(
        "every fourth row group of Parquet", "row_groups", "tables", 0.1, 96, at_least=0.9, off="not_waiting"
    ),
    "whole_shards": speed(
        "whole shards of 32 MiB, shuffled", "whole_shards", "shards", 2, 8, at_least=0.9, off="idle_link"
    ),
    "nothing_to_find": row(Suite.nothing_to_find, "with nothing to find", "random_choice"),
    "ten_million": row(Suite.nothing_to_find, "in vain, among ten million paths", "ten_million"),
    "advice_run": advice("a plain loop on a plain mount", Job("plain_loop", "photos"), Setup(None)),
    "advice_seed": advice("random crops of long sounds", Job("crops", "sounds"), cause="unforeseen_reads"),
    "advice_partners": advice("random triplets", Job("triplets", "photos", 0.15)),
    "advice_memory": advice(
        "whole shards with little memory",
        Job("whole_shards", "shards", 0.7, 8),
        Setup(mount=("--memory=8M", "--cache-size=1M")),
        "idle_link",
    ),
    "advice_limit": advice(
        "a loop under a limit",
        Job("plain_loop", "photos"),
        Setup(mount=("--bandwidth-limit=5M",)),
        "bandwidth",
    ),
    "advice_cache": advice(
        "epochs with a small cache",
        Job("epochs", "photos", 0.01, 1000),
        Setup(mount=("--cache-size=10M",)),
        "small_cache",
    ),
    "advice_nearer": advice("a scan that fills the link", Job("manifest", "photos", 0), cause="bandwidth"),
    "advice_warm": advice(
        "nanoGPT's windows", Job("token_windows", "shards", 0.02, 1000), cause="unforeseen_reads"
    ),
}


def run(bench):
    bench.require("sshfs")
    if not PYTHON.exists():
        raise Skipped("needs the conda-forge environment, which ./bootstrap bench makes with micromamba")
    use_python_package()
    suite = Suite(bench)
    for name in bench.chosen(ROWS):
        print(f"  {name}", flush=True)
        ROWS[name](suite)
