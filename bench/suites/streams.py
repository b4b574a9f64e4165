"""Shards, row groups and numbered files that a program of any language goes through, beside local disk and sshfs.

Each job runs over SSH at 30 ms and 400 Mbit/s, with an empty cache of a quarter of the data and no hook, so mdsfs sees
nothing but its opens and reads. `--rows` takes the names in ROWS, and `--peer-seconds 0` leaves sshfs out.
"""

import json
from functools import partial
from typing import NamedTuple

import harness
from driver import Skipped, datasets, peers

RTT_MS, BANDWIDTH = 30, 50_000_000
PYTHON, SCRIPT = harness.CONDA / "bin/python", harness.ROOT / "bench/stream_jobs.py"


class Row(NamedTuple):
    job: str
    data: str
    label: str
    small_files: bool = False


ROWS = {
    "shards": Row("shards", "tokens", "each shard is loaded whole, and then trained on"),
    "row_groups": Row("row_groups", "tables", "every fourth row group, of many files"),
    "one_table": Row("row_groups", "table", "every fourth row group, of one file"),
    "uneven": Row("row_groups", "uneven_tables", "every fourth of uneven row groups, of many files"),
    "one_uneven": Row("row_groups", "uneven_table", "every fourth of uneven row groups, of one file"),
    "interleaved": Row("interleaved", "records", "four shards interleaved"),
    "pairs": Row("pairs", "pairs", "images and their labels, from two folders", small_files=True),
    "numbers": Row("numbers", "pairs", "numbered names, in numeric order", small_files=True),
}


def job(name, folder, *seconds, prefix=()):
    result = json.loads(
        harness.run(PYTHON, SCRIPT, "run", name, folder, *seconds, prefix=prefix, timeout=3600).stdout
    )
    return {"rate": result["used"] / result["seconds"], "used": result["used"]}, result["digests"]


def measure(bench, link, row):
    make = partial(harness.run, PYTHON, SCRIPT, "make", row.data, timeout=3600)
    source = datasets.kept(f"streams-{row.data}-{bench.scale:g}", lambda root: make(root, bench.scale))
    dataset, digests, verdicts = datasets.Dataset(source), {}, []

    def local():
        dataset.warm()
        figures, digests["local"] = job(row.job, source)
        return figures

    def ours():
        with link.mount(source, f"--cache-size={dataset.bytes // 4}") as mount:
            launcher = [harness.MDSFS, "run", "--quiet", "--no-hook", "--"]
            figures, digests["mdsfs"] = job(row.job, mount.dir, prefix=launcher)
            stats = mount.stats()
        foreseen = 100 * (1 - stats["misses"] / stats["opens"])
        verdicts.append(stats["verdict"])
        return {**figures, "moved": stats["bytes_fetched"] / figures["used"], "foreseen": foreseen}

    def sshfs():
        with peers.sshfs(link, source) as folder:
            return job(row.job, folder, bench.peer_seconds)[0]

    results = bench.measure(
        {"local": local, "mdsfs": ours} | ({"sshfs": sshfs} if bench.peer_seconds else {})
    )
    if digests["mdsfs"] != digests["local"]:
        raise RuntimeError(f"{row.label}: the batches differ from those on local disk")
    speeds = {name: figures["rate"] / results["local"]["rate"] for name, figures in results.items()}
    note = f"sshfs: {speeds['sshfs'].median:.2f} × local" if "sshfs" in speeds else ""
    bench.row(row.label, speeds["mdsfs"], "× local", at_least=0.9, note=note)
    bench.row("… bytes moved", results["mdsfs"]["moved"], "× used", at_most=1.3)
    right = [100 * (verdict == "not_waiting") for verdict in verdicts]
    bench.row("… verdicts that say that it isn't waiting", right, "%", at_least=100, note=", ".join(verdicts))
    if row.small_files:
        bench.row("… opens foreseen", results["mdsfs"]["foreseen"], "%", at_least=95)


def run(bench):
    bench.require("sshfs")
    if not PYTHON.exists():
        raise Skipped("needs the conda-forge environment, which ./bootstrap bench makes with micromamba")
    link = bench.link(RTT_MS, BANDWIDTH)
    for name in bench.chosen(ROWS):
        print(f"  {name}", flush=True)
        measure(bench, link, ROWS[name])
