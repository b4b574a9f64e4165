"""What recording costs, where it shows most: one reader that does nothing but read tiny files.

A difference of 1% between two runs is lost in their noise, so the cost is added up instead. perf samples the
server during a real epoch, for the time inside src/stats with its cache misses. What perf can't attribute
(clock reads, the ticks' reads of /proc, the preload library's ring) is timed by recording.c, and multiplied
by that epoch's counts. The sum is set against the epoch's duration, as if the reader had waited for all of it.
"""

import json
import signal
from functools import partial

import harness
from driver import datasets
from driver.bench import Skipped

SAMPLE_NS = 200_000
TICKS_A_SECOND = 4
READER = """
import sys, time
paths = [f"{sys.argv[1]}/{line}" for line in sys.stdin.read().splitlines()]
began = time.perf_counter()
for path in paths:
    with open(path, "rb") as file:
        file.read()
print(time.perf_counter() - began)
"""


def recording_functions():
    objects = [harness.BUILD / f"src/stats/{name}.o" for name in ("metrics", "readers", "record")]
    symbols = (line.split() for line in harness.run("nm", "--defined-only", *objects).stdout.splitlines())
    return {fields[2] for fields in symbols if len(fields) == 3 and fields[1] in "tT"}


def call_costs():
    return json.loads(harness.run(harness.BUILD / "recording-cost").stdout)


def sampled_seconds(profile):
    names = harness.run("perf", "script", "-i", profile, "-F", "ip,sym").stdout.split()
    ours = recording_functions()
    return sum(name in ours for name in names) * SAMPLE_NS / 1e9


def share_of_epoch(bench, link, dataset, costs, preload, warm):
    order = harness.shuffled_order(dataset.path, epochs=5 if warm else 1)
    with link.mount(dataset.path) as mount, bench.scratch() as scratch:
        if warm:
            mount.command("warm")
        harness.publish(mount.dir, order)
        mount.command("stats", "--reset")
        profile = scratch / "profile"
        options = ["-e", "cpu-clock", "-c", SAMPLE_NS, "--no-buildid-cache", "-o", profile]
        with harness.Process("perf", "record", *options, "-p", mount.xattr("pid")) as perf:
            harness.wait_for(lambda: not perf.running() or (profile.exists() and profile.stat().st_size))
            if not perf.running():
                raise Skipped(f"perf can't sample the server: {perf.stderr()[:200]}")
            prefix = [harness.MDSFS, "run", "--no-hook", "--"] if preload else []
            reader = harness.run(
                harness.PYTHON, "-c", READER, mount.dir, prefix=prefix, input="\n".join(order)
            )
            perf.popen.send_signal(signal.SIGINT)
            perf.wait(check=False)
        stats, seconds = mount.stats(), float(reader.stdout)
        timed = sum(stage["count"] for name, stage in stats["stages"].items() if name != "queue")
        from_ring = stats["hits"] if preload else 0  # these share one clock read with their whole batch
        unseen = 2 * (timed - from_ring) * costs["clock"] + from_ring * costs["ring"]
        unseen += TICKS_A_SECOND * seconds * costs["tick"]
        return {"share": (sampled_seconds(profile) + unseen / 1e9) / seconds, "rate": len(order) / seconds}


def run(bench):
    bench.require("perf", "nm")
    dataset, link = datasets.raw_files(bench.scaled(20_000), 3000), bench.link(1)
    calls = bench.measure({"calls": call_costs})["calls"]
    epoch = partial(share_of_epoch, bench, link, dataset, {name: cost.median for name, cost in calls.items()})
    results = bench.measure(
        {
            "first epoch, FUSE": partial(epoch, preload=False, warm=False),
            "cached, FUSE": partial(epoch, preload=False, warm=True),
            "cached, preload": partial(epoch, preload=True, warm=True),
        }
    )
    for name, result in results.items():
        note = f"at {result['rate'].median:,.0f} files a second"
        bench.row(f"Recording's cost: {name}", result["share"] * 100, "% of the time", at_most=1, note=note)
    for name in "open", "read", "stage", "queue":
        bench.row(f"One call of metrics_{name}", calls[name], "ns")
