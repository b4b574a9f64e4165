"""Four nodes with one shared cache, in a folder and in a replicated SeaweedFS, beside warm local disk.

Each node has its own network namespace, and a cache for a third of the data. The source is nginx at 30 ms; after
the first epoch its link carries a tenth of what the job reads. Two cores can't decode for four GPUs, so a rank
only reads its batch, one ahead; the step is a sleep, and the ranks meet after each one as under DDP.
"""

import contextlib
import multiprocessing
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
from driver import Skipped, datasets
from harness import stores
from harness.nodes import NfsServer, Node

NODES, EPOCHS, BATCH, SAMPLE_SIZE = 4, 3, 20, 110_000
RATE = 125  # samples a second for each node
ROUND_TRIP = 30


def sampler(rank, seed, epochs):
    return [
        "--extensions=.bin",
        f"--world-size={NODES}",
        f"--rank={rank}",
        f"--seed={seed}",
        f"--epochs={epochs}",
    ]


def rank_main(folder, order, epochs, step, meeting, boundary):
    def load(names):
        return sum(len(Path(folder, name).read_bytes()) for name in names)

    share = len(order) // epochs
    with ThreadPoolExecutor(1) as loader:
        for first in range(0, len(order), share):
            batches = [
                order[at : min(at + BATCH, first + share)] for at in range(first, first + share, BATCH)
            ]
            boundary.wait()
            coming = loader.submit(load, batches[0])
            for batch in [*batches[1:], []]:
                assert coming.result()
                coming = loader.submit(load, batch)
                time.sleep(step)
                meeting.wait()
            boundary.wait()


def train(folders, orders, epochs, step, before_epoch=lambda epoch: None):
    """Returns the seconds that each epoch took."""
    context = multiprocessing.get_context("fork")
    meeting, boundary = context.Barrier(NODES, timeout=120), context.Barrier(NODES + 1, timeout=600)
    ranks = [
        context.Process(target=rank_main, args=(*each, epochs, step, meeting, boundary), daemon=True)
        for each in zip(folders, orders)
    ]
    for rank in ranks:
        rank.start()
    seconds = []
    for epoch in range(epochs):
        before_epoch(epoch)
        boundary.wait()
        began = time.perf_counter()
        boundary.wait()
        seconds.append(time.perf_counter() - began)
    for rank in ranks:
        rank.join()
    return seconds


class Source(contextlib.ExitStack):
    """A web server behind a link whose bandwidth can be changed."""

    def __init__(self, data):
        super().__init__()
        self.server = self.enter_context(stores.Nginx(data.path, "autoindex_format json;"))
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port, self.link = self.listener.getsockname()[1], self.enter_context(contextlib.ExitStack())
        self.limit(0)

    def limit(self, bandwidth):
        self.link.close()
        self.link.enter_context(harness.Relay(self.server.port, ROUND_TRIP, bandwidth, self.listener))

    def bytes_sent(self):
        return sum(int(sent) for _, _, sent, _, uri in self.server.requests() if not uri.endswith("/"))

    def listings(self):
        return sum(uri == "/folder0/" for *_, uri in self.server.requests())


def together(function, items):
    with ThreadPoolExecutor(NODES) as pool:
        return list(pool.map(function, items))


def job(data, source, nodes, options, seed, epochs, step):
    def mount(rank):
        return harness.Mount(
            source.server.url(port=source.port),
            *options[rank],
            f"--cache-size={data.bytes // 3}",
            prefix=nodes[rank].prefix,
            env={**stores.isolated_environment(), **stores.KEYS},
        )

    def order(rank):
        folder = mounts[rank].dir
        return harness.mds_schedule(folder, *sampler(rank, seed, epochs), "--print").stdout.split()

    def before_epoch(epoch):
        if epoch == 0:
            together(
                lambda rank: harness.mds_schedule(mounts[rank].dir, *sampler(rank, seed, epochs)),
                range(NODES),
            )
        elif epoch == 1:
            source.limit(NODES * RATE * SAMPLE_SIZE // 10)

    with contextlib.ExitStack() as stack:
        mounts = together(lambda rank: stack.enter_context(mount(rank)), range(NODES))
        return train([each.dir for each in mounts], together(order, range(NODES)), epochs, step, before_epoch)


def files_in(folder):
    return sum(path.is_file() for path in Path(folder).rglob("*"))


def in_folder(bench, stack):
    """A tier is its ports, a function from a node to its options, and one that counts its objects."""
    folder = stack.enter_context(bench.scratch())
    return [], lambda node: ["--shared-cache", folder], partial(files_in, folder)


def on_nfs(bench, stack):
    server = stack.enter_context(NfsServer())
    return (
        [server.port],
        lambda node: ["--shared-cache", server.mount(node)],
        partial(files_in, server.export),
    )


def in_seaweedfs(store, bench, stack):
    place = f"s3://tier/{uuid.uuid4()}"
    # A new store takes seconds over its first large writes, which the one that a cluster has would not.
    together(lambda node: store.put(f"tier/ready{node}", bytes(32 << 20)), range(NODES))

    def count():
        with harness.Mount(place, "--endpoint", store.endpoint(), env=stores.KEYS) as bucket:
            return files_in(bucket.dir)

    options = ["--shared-cache", place, "--shared-cache-endpoint", store.endpoint()]
    return [store.port], lambda node: options, count


def two_jobs(bench, data, make_tier):
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(Source(data))
        ports, options_for, count = make_tier(bench, stack)
        nodes = [stack.enter_context(Node(source.port, *ports)) for _ in range(NODES)]
        options = [options_for(node) for node in nodes]
        first, *later = job(data, source, nodes, options, 0, EPOCHS, BATCH / RATE)
        result = {"first": first, "later": max(later), "bytes": source.bytes_sent() / data.bytes}
        result.update(listings=source.listings(), samples=len(data.files) / count())
        job(data, source, nodes, options, 7, 1, 0)
        return {**result, "next job": source.bytes_sent() / data.bytes - result["bytes"]}


def local(data):
    data.warm()
    return train([data.path] * NODES, [data.files[rank::NODES] for rank in range(NODES)], 1, BATCH / RATE)[0]


def run(bench):
    try:
        Node().close()
    except PermissionError as error:
        raise Skipped(str(error)) from None
    if not stores.NGINX or not stores.WEED.exists():
        raise Skipped("needs nginx, and SeaweedFS from the conda-forge environment")
    count = NODES * bench.scaled(1000)
    make = partial(harness.make_tree, files=count, size=SAMPLE_SIZE)
    data = datasets.Dataset(datasets.kept(f"random-{count}x{SAMPLE_SIZE}", make))
    tiers = dict.fromkeys(bench.chosen(["folder", "NFS", "SeaweedFS"]), in_folder)
    if "SeaweedFS" in tiers:
        tiers["SeaweedFS"] = partial(in_seaweedfs, bench.enter_context(stores.Seaweed(storage=3, copies=2)))
    if "NFS" in tiers:
        tiers["NFS"] = on_nfs
        if obstacle := NfsServer.obstacle():
            print(f"   leaving out NFS: {obstacle}")
            del tiers["NFS"]

    contenders = {name: partial(two_jobs, bench, data, make_tier) for name, make_tier in tiers.items()}
    results = bench.measure({"local": partial(local, data), **contenders})
    for name in tiers:
        ours = results[name]
        bench.row(f"{name}: from the source in three epochs", ours["bytes"], "× the dataset", at_most=1.1)
        bench.row(f"{name}: … in a later job", ours["next job"], "× the dataset", at_most=0.01)
        bench.row(f"{name}: listings of the source", ours["listings"], "", at_most=1)
        bench.row(f"{name}: samples for each object in the tier", ours["samples"], "", at_least=200)
        bench.row(f"{name}: first epoch, GPU step", results["local"] / ours["first"], "× local", 0.95)
        bench.row(f"{name}: slowest later epoch, slow link", results["local"] / ours["later"], "× local", 0.9)
