"""What a first epoch costs where the processor sets the pace.

The peer is WebDataset, streaming the same photos as converted shards from the same nginx.
"""

import json
import tarfile
import time
from functools import partial

import harness
from driver import Skipped, datasets, train
from harness import stores

from . import _cache_earlier, node, preload

PYTHON = harness.CONDA / "bin/python"
SCRIPT = harness.ROOT / "bench/first_epoch.py"
PHOTOS, PHOTOS_A_SHARD = 12_000, 1000
TIMEOUT = 3600


def shards_of(photos):
    def make(root):
        for first in range(0, len(photos.files), PHOTOS_A_SHARD):
            with tarfile.open(root / f"{first // PHOTOS_A_SHARD:04}.tar", "w", dereference=True) as tar:
                for number, name in enumerate(photos.files[first : first + PHOTOS_A_SHARD], first):
                    tar.add(photos.path / name, f"{number:08}.jpg", filter=without_pax_record)

    def without_pax_record(member):
        member.mtime = 0
        return member

    shards = datasets.Dataset(datasets.kept(f"shards-of-{photos.path.name}", make))
    return shards, f"{{0000..{len(shards.files) - 1:04}}}.tar"


def epochs(photos, data, *options, prefix=()):
    command = [PYTHON, SCRIPT, data, f"--bytes={photos.bytes}", *options]
    result = harness.run(*command, prefix=prefix, env=stores.isolated_environment(), timeout=TIMEOUT)
    rates = json.loads(result.stdout)
    return {"first": rates[0], "last": rates[-1]}


def through_mdsfs(photos, url, *mount_options, below="", options=()):
    with node.mount(url, *mount_options) as mounted:
        clock = ~mounted.stats()["pid"] << 3 | 2
        before = time.clock_gettime(clock)
        prefix = [harness.MDSFS, "run", "--quiet", "--"]
        result = epochs(photos, mounted.dir / below, *options, prefix=prefix)
        cpu = (time.clock_gettime(clock) - before) * 1e6 / len(photos.files)
        return {**result, "cpu": cpu, "files": sum(1 for _ in mounted.cache.rglob("*"))}


def served(bench, dataset, rtt_ms):
    dataset.warm()
    server, _ = node.web_server(bench, dataset)
    return server.url(port=bench.relay(server.port, rtt_ms).port) if rtt_ms else server.url()


def peer(bench, rtt_ms):
    """The photos, the URL of their shards' folder, the shards' names, and WebDataset's epoch."""
    if not PYTHON.exists():
        raise Skipped("needs the conda-forge environment, which ./bootstrap bench makes with micromamba")
    photos = datasets.linked_photos(bench.scaled(PHOTOS))
    shards, names = shards_of(photos)
    url = served(bench, shards, rtt_ms)
    return photos, url, names, partial(epochs, photos, f"{url.rstrip('/')}/{names}", "--shards")


def loose(bench, rtt_ms, target):
    photos, _, _, webdataset = peer(bench, rtt_ms)
    url = served(bench, photos, rtt_ms)
    ours = partial(through_mdsfs, photos, url, options=["--epochs=2"])
    peers, result = bench.measure({"WebDataset": webdataset, "mdsfs": ours}).values()
    note = f"{result['first'].median:.0f} photos/s; WebDataset: {peers['first'].median:.0f}"
    label = f"Loose photos at {rtt_ms} ms"
    bench.row(label, result["first"] / peers["first"], "× WebDataset", at_least=target, note=note)
    bench.row("… the second epoch", result["last"], "photos/s")
    bench.row("… the server's CPU for each photo", result["cpu"], "µs", at_most=110)
    bench.row("… files in the cache", result["files"], "", at_most=max(len(photos.files) // 50, 16))


def its_shards(bench):
    photos, url, names, webdataset = peer(bench, 30)
    ours = partial(through_mdsfs, photos, url, below=names, options=["--shards"])
    results = bench.measure({"WebDataset": webdataset, "mdsfs": ours})
    theirs = results["WebDataset"]["first"]
    note = f"straight from the relay: {theirs.median:.0f} photos/s"
    label = "WebDataset's shards at 30 ms, through mdsfs"
    bench.row(label, results["mdsfs"]["first"] / theirs, "× WebDataset", at_least=1, note=note)


def engines(bench):
    photos, _, _, _ = peer(bench, 0)
    sources = {"HTTP": served(bench, photos, 0), "a plain path": photos.path}
    for name, source in sources.items():
        ways = {
            engine: partial(through_mdsfs, photos, source, f"--io-engine={engine}")
            for engine in ("io_uring", "threads")
        }
        ring, threads = bench.measure(ways).values()
        note = f"the server's CPU for each photo: {ring['cpu'].median:.0f} and {threads['cpu'].median:.0f} µs"
        bench.row(f"io_uring, from {name}", ring["first"] / threads["first"], "× threads", note=note)


def receiving(bench):
    """From these sources the loop's own thread receives every byte, however many others there are."""
    photos, link = datasets.linked_photos(bench.scaled(PHOTOS)), bench.link(0)
    prefix = [harness.MDSFS, "run", "--no-hook", "--quiet", "--"]
    sources = {"SSH": (link.source(photos.path), link.options), "a plain path": (photos.path, [])}
    ways = {
        name: partial(node.cpu_for_each_photo, source, [*options, "--threads=8"], photos, prefix)
        for name, (source, options) in sources.items()
    }
    for name, result in bench.measure(ways).items():
        bench.row(
            f"From {name}, the busiest of 8 threads, for each photo", result["busiest"], "µs", at_most=70
        )


def decoded(bench, name, make, target):
    link, dataset = bench.link(10), make(bench)
    ours = partial(preload.train_remotely, bench, link, dataset, epochs=2)
    results = bench.measure({"local": partial(train, dataset, prefix=["env"], epochs=2), "mdsfs": ours})
    first, last = (results["mdsfs"][key] / results["local"][key] for key in ("first", "last"))
    bench.row(f"{name}, decoded, SSH at 10 ms", first, "× local", at_least=target)
    bench.row("… the second epoch", last, "× local")


ROWS = {
    "near": partial(loose, rtt_ms=0, target=1.5),
    "far": partial(loose, rtt_ms=30, target=1),
    "shards": its_shards,
    "photos": partial(decoded, name="Photos", make=lambda bench: bench.photos(), target=0.86),
    "pngs": partial(decoded, name="PNGs", make=lambda bench: bench.pngs(10_000), target=0.68),
    "engines": engines,
    "receiving": receiving,
    "earlier": _cache_earlier.after_dropping,
    "short_of_memory": _cache_earlier.short_of_memory,
}


def run(bench):
    for name in bench.chosen(ROWS):
        ROWS[name](bench)
