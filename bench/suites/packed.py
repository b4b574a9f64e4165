"""Packing, and reading packed datasets at 10 ms, in each format."""

import os
import subprocess
from functools import partial

import harness
from driver import timed, train

FORMATS = ["tar", "zip", "parquet", "lmdb", "msgpack"]


def pack(dataset, output, kind):
    harness.mdsfs("pack", dataset.path, output, "--format", kind, "--shard-size", "64M")
    return output


def gnu_tar(dataset, output):
    harness.run("tar", "cf", output, "-C", dataset.path, ".")
    harness.run("sync", output)
    return output


def size_of(folder):
    return sum((folder / name).stat().st_size for name in harness.list_files(folder))


def packing(bench, name, dataset):
    """mdsfs pack returns once its shards are on the disk, so GNU tar's output is synced too."""

    def seconds(write, *arguments):
        with bench.scratch() as folder:
            return timed(write, dataset, folder / "out", *arguments)

    dataset.warm()
    contenders = {kind: partial(seconds, pack, kind) for kind in FORMATS}
    times = bench.measure({"GNU tar": partial(seconds, gnu_tar), **contenders})
    for kind in FORMATS:
        label = f"Packing {name} as {kind} / GNU tar, both to the disk"
        bench.row(label, times["GNU tar"] / times[kind], at_least=0.8 if kind == "tar" else 0.5)


def first_epoch(bench, link, folder):
    dataset = bench.photos()

    def epoch(packed):
        before = link.relay.counts().bytes_down
        with link.mount(packed, "--unpack", "--no-fill") as mount:
            rate = train(dataset, mount.dir, gpu=True, schedule=True)["first"]
        return {"rate": rate, "moved": (link.relay.counts().bytes_down - before) / size_of(packed)}

    local = bench.local_with_gpu(dataset).median
    contenders = {kind: partial(epoch, pack(dataset, folder / kind, kind)) for kind in FORMATS}
    for kind, result in bench.measure(contenders, repeats=min(bench.repeats, 2)).items():
        label = f"First shuffled epoch with the GPU step from {kind}"
        bench.row(f"{label} / warm local files", result["rate"] / local, at_least=0.95)
        bench.row(f"{label}: bytes on the link / packed bytes", result["moved"], at_most=1.1)


def mount_and_warm(link, source, *options):
    """Seconds for each, and the bytes that crossed the link for both."""
    before, mounts = link.relay.counts().bytes_down, []
    mounting = timed(lambda: mounts.append(link.mount(source, "--no-fill", *options)))
    with mounts[0] as mount:
        warming = timed(mount.command, "warm", timeout=3600)
    return {"mount": mounting, "warm": warming, "moved": link.relay.counts().bytes_down - before}


def tiny_files(bench, link, folder):
    dataset = bench.pngs(100_000)
    count = f"{len(dataset.files):,}"
    dataset.warm()
    loose = bench.measure({"loose": partial(mount_and_warm, link, dataset.path)}, repeats=1)["loose"]
    one_file = harness.write_files(folder / "login", {"file": b"x"})
    sources = {"login": one_file, **{kind: pack(dataset, folder / kind, kind) for kind in FORMATS}}
    times = bench.measure(
        {name: partial(mount_and_warm, link, path, "--unpack") for name, path in sources.items()}
    )
    for kind in FORMATS:
        speed_up = [loose["warm"].median / seconds for seconds in times[kind]["warm"]]
        bench.row(f"Warming {count} tiny files from {kind} / from loose files", speed_up, at_least=5)
    for kind in FORMATS:
        beyond = [seconds - times["login"]["mount"].median for seconds in times[kind]["mount"]]
        bench.row(f"Mounting {count} samples in {kind}, beyond a mount of one file", beyond, "s", at_most=1)


def foreign_tar(bench, link, folder):
    archive = gnu_tar(bench.photos(), folder / "foreign.tar")
    size = archive.stat().st_size

    def copy():
        with open(folder / "copy", "wb") as file:
            command = link.remote("cat", archive)
            seconds = timed(subprocess.run, command, stdin=subprocess.DEVNULL, stdout=file, check=True)
        os.unlink(file.name)
        return seconds

    results = bench.measure({"ssh cat": copy, "mdsfs": partial(mount_and_warm, link, archive)})
    ratio = results["ssh cat"] / results["mdsfs"]["mount"]
    bench.row("Indexing a foreign tar / copying it with ssh", ratio, at_least=1)
    moved = results["mdsfs"]["moved"] / size
    bench.row("Indexing, then warming it: bytes on the link / its size", moved, at_most=1.1)

    def bytes_to_mount():
        before = link.relay.counts().bytes_down
        harness.Mount(link.source(archive), *link.options, "--no-fill", cache=folder / "cache").close()
        return link.relay.counts().bytes_down - before

    bytes_to_mount()
    bench.row("Mounting it again: bytes on the link / its size", bytes_to_mount() / size, at_most=0.01)


def run(bench):
    packing(bench, "photos", bench.photos())
    packing(bench, "tiny files", bench.pngs())
    link = bench.link(rtt_ms=10)
    for part in first_epoch, tiny_files, foreign_tar:
        with bench.scratch() as folder:
            part(bench, link, folder)
