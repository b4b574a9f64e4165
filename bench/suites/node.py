"""What one node can feed: the server's CPU for each photo, eight ranks on an uneven store, and one large file.

The store is nginx on this machine, or SeaweedFS for the comparison with other file systems.
"""

import contextlib
import json
import sys
import time
from functools import partial
from pathlib import Path

import harness
from driver import datasets, timed
from harness import stores

from . import s3

BENCH = harness.ROOT / "bench"
RANKS, PHOTOS_A_STEP = 8, 8 * 256
THREADS = 8
MEAN_DELAY_MS, TAIL = 60, (0.01, 600)
TIMEOUT = 3600


def web_server(bench, dataset, tls=False):
    """The server, and the options that a mount of it needs."""
    server = bench.enter_context(stores.Nginx(dataset.path, "access_log off;", tls=tls))
    return server, ["--ca-file", server.certificate] if tls else []


def mount(source, *options):
    return harness.Mount(source, *options, env=stores.isolated_environment())


def cpu_seconds(pid):
    """{thread's id and name: seconds}, and the whole process's, which includes threads that have ended."""
    threads = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name = (task / "comm").read_text().strip()
            threads[task.name, name] = int((task / "schedstat").read_text().split()[0]) / 1e9
    return threads, time.clock_gettime(~pid << 3 | 2)


def read_once(mounted, dataset, prefix):
    """Each rank is one process that publishes its share of a shuffle, and reads it."""
    order = harness.shuffled_order(dataset.path)
    with contextlib.ExitStack() as stack:
        readers = []
        for rank in range(RANKS):
            listed = mounted.folder / f"order{rank}"
            listed.write_text("\n".join(order[rank::RANKS]))
            command = [BENCH / "reads.py", "cold", mounted.dir, listed, "--schedule", harness.MDS_SCHEDULE]
            env = {"RANK": rank, "WORLD_SIZE": RANKS}
            readers.append(
                stack.enter_context(harness.Process(sys.executable, *command, prefix=prefix, env=env))
            )
        for reader in readers:
            reader.wait(timeout=TIMEOUT)


def cpu_for_each_photo(source, options, dataset, prefix):
    with mount(source, "--no-fill", *options) as mounted:
        pid, each = mounted.stats()["pid"], 1e6 / len(dataset.files)
        threads_before, before = cpu_seconds(pid)
        seconds = timed(read_once, mounted, dataset, prefix)
        threads, total = cpu_seconds(pid)
    spent = sorted(((now - threads_before.get(key, 0)) * each, key[1]) for key, now in threads.items())[::-1]
    print("   " + ", ".join(f"{name} {cost:.0f}" for cost, name in spent if cost >= 1))
    return {"busiest": spent[0][0], "all": (total - before) * each, "rate": len(dataset.files) / seconds}


def cpu(bench, scheme):
    dataset = datasets.linked_photos(bench.scaled(4) * PHOTOS_A_STEP)
    server, options = web_server(bench, dataset, tls=scheme == "HTTPS")
    preload = [harness.MDSFS, "run", "--no-hook", "--quiet", "--"]
    threads, quarter = [f"--threads={THREADS}"], [f"--cache-size={dataset.bytes // 4}"]
    ways = {"FUSE": (threads, []), "preload": (threads, preload)}
    if scheme == "HTTP":
        ways["FUSE, a cache of a quarter"] = threads + quarter, []
        ways["preload, a cache of a quarter"] = threads + quarter, preload
        ways["FUSE, default threads"] = [], []
    results = bench.measure(
        {
            name: partial(cpu_for_each_photo, server.url(), options + more, dataset, prefix)
            for name, (more, prefix) in ways.items()
        }
    )
    for name, result in results.items():
        threaded, note = bool(ways[name][0]), f"{result['rate'].median:.0f} photos/s"
        label = f"{scheme}, {name}: the busiest thread's CPU for each photo"
        bench.row(label, result["busiest"], "µs", at_most=50 if threaded else None, note=note)
        bench.row("… all threads", result["all"], "µs", at_most=250 if scheme == "HTTP" else None)


def run_ranks(folder, *options, prefix=()):
    command = [sys.executable, BENCH / "ranks.py", folder, *options]
    return json.loads(harness.run(*command, prefix=prefix, timeout=TIMEOUT).stdout)


def ranks_through_mdsfs(mounted, *options):
    with mounted:
        result = run_ranks(mounted.dir, *options, prefix=[harness.MDSFS, "run", "--quiet", "--"])
        stats = mounted.stats()
    return {
        **result,
        "hits": stats["hits"] / stats["opens"],
        "fetched": stats["bytes_fetched"] / stats["dataset_bytes"],
    }


def ranks(bench, step, target):
    dataset = datasets.linked_photos(bench.scaled(16) * PHOTOS_A_STEP)
    server, _ = web_server(bench, dataset)

    def ours(*tail):
        with harness.Relay(server.port) as link:
            mounted = mount(server.url(port=link.port), f"--cache-size={dataset.bytes // 4}")
            link.jitter(MEAN_DELAY_MS, *tail)
            return ranks_through_mdsfs(mounted, f"--step={step}")

    dataset.warm()
    local = partial(run_ranks, dataset.path, f"--step={step}")
    results = bench.measure({"local": local, "uneven": ours, "with a tail": partial(ours, *TAIL)})
    local = results.pop("local")
    for name, result in results.items():
        note = f"local: {local['rate'].median:.0f} photos/s"
        bench.row(
            f"8 ranks, {step} s step, {name}", result["rate"] / local["rate"], "× local", target, note=note
        )
        bench.row("… the first batch", result["wait"], "s", note=f"local: {local['wait'].median:.2f} s")
        bench.row("… hits", result["hits"] * 100, "%")
        bench.row("… fetched", result["fetched"], "× the dataset")


def beside_peers(bench):
    bench.require(*s3.PEERS)
    dataset, store = (
        datasets.linked_photos(bench.scaled(4) * PHOTOS_A_STEP),
        bench.enter_context(s3.seaweed()),
    )
    store.upload(dataset.path, f"{s3.BUCKET}/{s3.PREFIX}")

    def ours():
        with harness.Relay(store.port) as link:
            mounted = s3.mount(store.endpoint(link.port))
            link.jitter(MEAN_DELAY_MS, *TAIL)
            return ranks_through_mdsfs(mounted)["rate"]

    def through(peer):
        with harness.Relay(store.port) as link, peer(store.endpoint(link.port)) as folder:
            harness.list_files(folder)
            link.jitter(MEAN_DELAY_MS, *TAIL)
            return run_ranks(folder, f"--seconds={2 * bench.peer_seconds}")["rate"]

    rate = bench.measure({"mdsfs": ours})["mdsfs"]
    bench.row("8 ranks, no step, from an uneven S3 store with a tail", rate, "photos/s")
    for name, theirs in bench.measure(
        {name: partial(through, peer) for name, peer in s3.PEERS.items()}, 1
    ).items():
        bench.row(
            f"… beside {name}", rate / theirs, f"× {name}", note=f"{name}: {theirs.median:.0f} photos/s"
        )


def large(bench):
    dataset = datasets.raw_files(1, bench.scaled(1 << 30), folders=1)
    server, _ = web_server(bench, dataset)
    (name,) = dataset.files

    def ours():
        with mount(server.url(), "--no-fill") as mounted:
            return timed(
                harness.run, "dd", f"if={mounted.dir / name}", "of=/dev/null", "bs=1M", timeout=TIMEOUT
            )

    def curl():
        with bench.scratch() as folder:
            command = ["curl", "-fsS", "-o", folder / "copy", server.url(name)]
            return timed(harness.run, *command, env=stores.isolated_environment(), timeout=TIMEOUT)

    dataset.warm()
    results = bench.measure({"mdsfs": ours, "curl": curl})
    note = f"curl: {dataset.bytes / results['curl'].median / 1e6:.0f} MB/s"
    bench.row("A cold read of one large file", results["curl"] / results["mdsfs"], "× curl", 0.9, note=note)


ROWS = {
    "cpu_http": partial(cpu, scheme="HTTP"),
    "cpu_https": partial(cpu, scheme="HTTPS"),
    "large": large,
    "ranks_2s": partial(ranks, step=2, target=0.95),
    "ranks_1s": partial(ranks, step=1, target=0.85),
    "peers": beside_peers,
}


def run(bench):
    bench.require("curl")
    for name in bench.chosen(ROWS):
        ROWS[name](bench)
