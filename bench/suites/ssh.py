"""Training, filling the cache and mounting over SSH, beside warm local disk, sshfs and rclone.

The targets are for the 10 ms link. The 1 ms link and the slow peers are measured once.
"""

import shlex
from functools import partial

import harness
from driver import datasets, peers, plots, timed, train

TARGET_RTT, SHORT_RTT = 10, 1
SLOW_LINK = 17_000_000  # bytes a second


class Rows:
    """Adds the rows of one link."""

    def __init__(self, bench, rtt):
        self.bench, self.rtt = bench, rtt
        self.link = bench.link(rtt)

    def measure(self, contenders):
        return self.bench.measure(contenders, None if self.rtt == TARGET_RTT else 1)

    def add(self, label, values, unit="×", note="", **target):
        target = target if self.rtt == TARGET_RTT else {}
        self.bench.row(f"{self.rtt} ms: {label}", values, unit, note=note, **target)


def train_through_mdsfs(link, dataset, **settings):
    with link.mount(dataset.path) as mount:
        return train(dataset, mount=mount, **settings)


def train_through_peer(bench, peer, link, dataset):
    with peer(link, dataset.path) as folder:
        return train(dataset, folder, f"--seconds={bench.peer_seconds}", epochs=2)


def with_gpu_step(rows, photos):
    local = rows.bench.local_with_gpu(photos)
    run_once = partial(train_through_mdsfs, rows.link, photos, gpu=True)
    results = rows.measure({"scheduled": partial(run_once, schedule=True), "no schedule": run_once})
    scheduled, note = results["scheduled"], f"local: {local.median:.0f} images/s"
    rows.add("first epoch, photos, GPU step", scheduled["first"] / local, "× local", note, at_least=0.97)
    rows.add("… fetched at the first batch", scheduled["fetched_at_first_batch"] * 100, "%", at_most=20)
    rows.add("… opens that are hits", scheduled["hits"] * 100, "%", at_least=98)
    rows.add("… with no schedule", results["no schedule"]["first"] / local, "× local", at_least=0.7)


def cpu_bound(rows, name, dataset, first_target, second_target):
    """Returns the bars of a plot."""
    bench, link = rows.bench, rows.link
    ours = partial(train_through_mdsfs, link, dataset, epochs=2, schedule=True)
    results = rows.measure({"local": partial(train, dataset), "mdsfs": ours})
    local = results.pop("local")["first"]
    others = {
        peer: partial(train_through_peer, bench, mount, link, dataset)
        for peer, mount in peers.OVER_SSH.items()
    }
    results.update(bench.measure(others, repeats=1))

    mdsfs, bars = results["mdsfs"], {}
    for epoch, key, target in ("first", "first", first_target), ("second", "last", second_target):
        label, note = f"{epoch} epoch, {name}, CPU-bound", f"local: {local.median:.0f} images/s"
        rows.add(label, mdsfs[key] / local, "× local", note, at_least=target)
        if epoch == "first":
            rows.add("… fetched at the first batch", mdsfs["fetched_at_first_batch"] * 100, "%", at_most=20)
        for peer in others:
            note = f"{peer}: {results[peer][key].median:.0f} images/s"
            rows.add(f"… beside {peer}", mdsfs[key] / results[peer][key], f"× {peer}", note)
        bars[f"{name},\n{epoch} epoch"] = {who: result[key] / local for who, result in results.items()}
    return bars


def fuse_floor(bench, link, pngs):
    """What is left of local speed when the server does nothing, since each file costs three requests."""
    program = bench.enter_context(bench.scratch()) / "bare-fuse"
    flags = harness.run("pkg-config", "--cflags", "--libs", "fuse3").stdout.split()
    harness.run("cc", "-O2", "-o", program, harness.ROOT / "bench/bare-fuse.c", *flags)
    with (
        peers.mounted(lambda folder, _: [program, pngs.path, folder]) as bare,
        link.mount(pngs.path) as mount,
    ):
        contenders = {
            "local": partial(train, pngs),
            "bare FUSE": partial(train, pngs, bare),
            "mdsfs": partial(train, pngs, mount.dir, schedule=True),
        }
        bench.measure(contenders, repeats=1)  # the first epoch
        local, floor, ours = (result["first"] for result in bench.measure(contenders).values())
    bench.row("second epoch, PNGs, through a FUSE server that does nothing", floor / local, "× local")
    bench.row("… mdsfs beside it", ours / floor, "× bare FUSE", at_least=0.9)


def fill_rate(link, dataset):
    """Bytes a second, with the login and the listing, as for tar."""
    with link.mount(dataset.path) as mount:
        return dataset.bytes / (mount.seconds + timed(mount.command, "warm", timeout=3600))


def filling(rows, photos):
    def tar_rate():
        with rows.bench.scratch() as folder:
            pipeline = shlex.join(rows.link.remote("tar", "c", "-C", photos.path, ".")) + " | tar x"
            seconds = timed(harness.run, "bash", "-o", "pipefail", "-c", pipeline, cwd=folder, timeout=3600)
            return photos.bytes / seconds

    results = rows.measure({"mdsfs warm": partial(fill_rate, rows.link, photos), "tar": tar_rate})
    note = f"tar: {results['tar'].median / 1e6:.0f} MB/s"
    rows.add(
        "filling the cache with photos", results["mdsfs warm"] / results["tar"], "× tar", note, at_least=0.8
    )


def slow_link(bench, photos):
    with bench.link(TARGET_RTT, SLOW_LINK).mount(photos.path) as mount:
        return photos.bytes / timed(mount.command, "warm", timeout=3600) / SLOW_LINK


def slow_disk(rows, sshd):
    link, bench = rows.bench.link(rows.rtt, sshd=sshd), rows.bench
    # One connection's rate is steady from the start, so a part of the files shows it.
    many, few = (datasets.raw_files(bench.scaled(count), 3000, folders=20) for count in (6000, 400))

    def rate(dataset, *options):
        with link.mount(dataset.path, *options) as mount:
            return len(dataset.files) / timed(mount.command, "warm", timeout=3600)

    results = rows.measure({"pool": partial(rate, many), "one": partial(rate, few, "--connections=1")})
    label, note = "filling from a disk that takes 5 ms a file", f"one: {results['one'].median:.0f} files/s"
    rows.add(label, results["pool"] / results["one"], "× one connection", note, at_least=5)


def slow_sshd(bench):
    library = bench.enter_context(bench.scratch()) / "slow-open.so"
    source = harness.ROOT / "bench/slow-open.c"
    harness.run("cc", "-shared", "-fPIC", "-I", harness.ROOT / "src", "-o", library, source)
    return bench.enter_context(
        harness.Sshd(sftp_server=f"/usr/bin/env LD_PRELOAD={library} {harness.SFTP_SERVER}")
    )


def mounting(rows):
    tree = datasets.raw_files(rows.bench.scaled(100_000), 0)

    def mount_seconds():
        with rows.link.mount(tree.path) as mount:
            return mount.seconds

    find = rows.link.remote("find", tree.path, "-printf", r"%s %T@ %p\n")
    results = rows.measure({"mount": mount_seconds, "find": partial(timed, harness.run, *find, text=False)})
    rows.add(f"mounting {len(tree.files):,} files", results["mount"], "s")
    rows.add("… beside `ssh find`", results["mount"] / results["find"], "× its time", at_most=3)


def run(bench):
    bench.require(*peers.OVER_SSH)
    photos, pngs, slow = bench.photos(), bench.pngs(), slow_sshd(bench)
    for rtt in TARGET_RTT, SHORT_RTT:
        rows = Rows(bench, rtt)
        with_gpu_step(rows, photos)
        bars = {**cpu_bound(rows, "photos", photos, 0.75, 0.95), **cpu_bound(rows, "PNGs", pngs, 0.55, None)}
        plots.bars(bench.plot_path(f"{rtt}ms"), f"CPU-bound loading at {rtt} ms", "× warm local disk", bars)
        filling(rows, photos)
        slow_disk(rows, slow)
        mounting(rows)
    used = bench.measure({"slow link": partial(slow_link, bench, photos)})["slow link"]
    bench.row("filling the cache with photos at 17 MB/s", used, "× the link", at_least=0.95)
    fuse_floor(bench, bench.link(TARGET_RTT), pngs)
