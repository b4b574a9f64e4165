"""Training and filling the cache from an S3 store, beside warm local disk, s3fs and rclone.

The store is SeaweedFS on this machine, behind a relay. The peers train once, for a bounded time.
"""

from functools import partial

import harness
from driver import Skipped, peers, plots, timed, train
from harness import stores

ROUND_TRIPS = 10, 50
BUCKET, PREFIX = "data", "photos"
SOURCE = f"s3://{BUCKET}/{PREFIX}"


def environment():
    return {**stores.isolated_environment(), **stores.KEYS}


def seaweed():
    if not stores.WEED.exists():
        raise Skipped("needs SeaweedFS, from the conda-forge environment")
    return stores.Seaweed()


def rclone_remote(endpoint):
    keys = f"access_key_id={stores.KEY_ID},secret_access_key={stores.SECRET}"
    return f":s3,provider=Other,{keys},endpoint='{endpoint}':{BUCKET}/{PREFIX}"


def rclone(endpoint):
    return peers.rclone(rclone_remote(endpoint), env=environment())


def s3fs(endpoint):
    options = f"ro,url={endpoint},use_path_request_style,kernel_cache"
    options += f",max_stat_cache_size=10000000,stat_cache_expire={peers.HOUR}"
    return peers.mounted(
        lambda folder, cache: [
            "s3fs",
            f"{BUCKET}:/{PREFIX}",
            folder,
            "-f",
            "-o",
            f"{options},use_cache={cache}",
        ],
        environment(),
    )


PEERS = {"s3fs": s3fs, "rclone": rclone}


def mount(endpoint):
    return harness.Mount(SOURCE, "--endpoint", endpoint, env=environment())


def first_epoch(bench, rtt, endpoint, photos):
    """Returns the bars of a plot."""

    def through_mdsfs():
        with mount(endpoint) as mounted:
            return train(photos, mount=mounted, gpu=True, schedule=True)

    def through(peer):
        with peer(endpoint) as folder:
            return train(photos, folder, f"--seconds={bench.peer_seconds}", gpu=True)

    local = bench.local_with_gpu(photos)
    results = bench.measure({"mdsfs": through_mdsfs})
    results.update(bench.measure({name: partial(through, peer) for name, peer in PEERS.items()}, repeats=1))

    ours, note = results["mdsfs"], f"local: {local.median:.0f} images/s"
    bench.row(f"{rtt} ms: first epoch, photos, GPU step", ours["first"] / local, "× local", 0.95, note=note)
    bench.row(f"{rtt} ms: … fetched at the first batch", ours["fetched_at_first_batch"] * 100, "%")
    for name in PEERS:
        theirs = results[name]["first"]
        note = f"{name}: {theirs.median:.0f} images/s"
        bench.row(f"{rtt} ms: … beside {name}", ours["first"] / theirs, f"× {name}", note=note)
    return {name: result["first"] / local for name, result in results.items()}


def filling(bench, rtt, endpoint, photos):
    def warm_rate():
        """With the mount and its listing, as for rclone."""
        with mount(endpoint) as mounted:
            return photos.bytes / (mounted.seconds + timed(mounted.command, "warm", timeout=3600))

    def copy_rate():
        # Left to itself, rclone would spend another request on each file, for its time.
        options = ["--transfers=64", "--config=/dev/null", "--use-server-modtime"]
        with bench.scratch() as folder:
            command = ["rclone", "copy", *options, rclone_remote(endpoint), folder]
            seconds = timed(harness.run, *command, env=environment(), timeout=3600)
            assert harness.list_files(folder) == photos.files
            return photos.bytes / seconds

    results = bench.measure({"mdsfs warm": warm_rate, "rclone copy": copy_rate})
    ours, theirs = results["mdsfs warm"], results["rclone copy"]
    note = f"mdsfs: {ours.median / 1e6:.0f} MB/s; rclone: {theirs.median / 1e6:.0f} MB/s"
    bench.row(f"{rtt} ms: filling the cache", ours / theirs, "× `rclone copy --transfers 64`", 1, note=note)


def run(bench):
    bench.require(*PEERS)
    photos, store, bars = bench.photos(), bench.enter_context(seaweed()), {}
    store.upload(photos.path, f"{BUCKET}/{PREFIX}")
    for rtt in ROUND_TRIPS:
        endpoint = store.endpoint(bench.relay(store.port, rtt).port)
        bars[f"{rtt} ms"] = first_epoch(bench, rtt, endpoint, photos)
        filling(bench, rtt, endpoint, photos)
    plots.bars(
        bench.plot_path("first-epoch"), "First epoch from S3, with a GPU step", "× warm local disk", bars
    )
