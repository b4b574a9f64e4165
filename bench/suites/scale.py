"""Listing, index size, memory and --offline at up to 10 million files.

The files are made up by bench/synthetic-sftp.c, which stands in for ssh and the server.
"""

import contextlib
import os
import shlex
import struct
import time
from functools import partial
from pathlib import Path

import harness
from harness.servers import descendants

SERVER = ["--ssh-command", shlex.quote(str(harness.BUILD / "synthetic-sftp"))]
MB = 1e6
IDLE_SECONDS = 3


def memory(pid, field):
    """In bytes; 0 once the process has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def make_index(source, output):
    """The index is a file, so the anonymous memory of the command and its children is what it takes beyond that."""
    output.unlink(missing_ok=True)
    began, peak = time.perf_counter(), 0
    with harness.Process(harness.MDSFS, "index", source, *SERVER, "-o", output) as process:
        while process.running():
            with contextlib.suppress(OSError):  # one has just ended
                family = process.pid, *descendants(process.pid)
                peak = max(peak, sum(memory(pid, "RssAnon") for pid in family))
            time.sleep(0.01)
        process.wait()
    seconds = time.perf_counter() - began
    with open(output, "rb") as index:
        files, names_size = struct.unpack("<20xI8xQ", index.read(40))
    return {"seconds": seconds, "memory": peak / MB, "bytes": (output.stat().st_size - names_size) / files}


def offline_seconds(source, cache):
    with harness.Mount(source, *SERVER, "--offline", cache=cache) as mount:
        return mount.seconds


def daemon_at_rest(bench, label, mount):
    """After a walk of the whole tree, so that the index is resident."""
    server = mount.stats()["pid"]
    supervisor = int(Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()[1])
    for _ in os.walk(mount.dir):
        pass
    time.sleep(1)
    before = cpu_seconds(server) + cpu_seconds(supervisor)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(server) + cpu_seconds(supervisor) - before) / IDLE_SECONDS
    resident = memory(server, "VmRSS") + memory(supervisor, "VmRSS")
    bench.row(f"{label}: the daemon's resident memory", resident / MB, "MB", at_most=200)
    bench.row(f"{label}: the daemon's CPU when idle", share * 100, "% of a core", at_most=0.1)


def one_size(bench, folders, files, repeats=None, at_rest=False):
    """Returns the seconds a file that listing takes."""
    source, count = f"synthetic:/{folders}x{files}", folders * files
    label = f"{count:,} files" + (" in one folder" if folders == 1 else "")
    with bench.scratch() as folder:
        made = bench.measure({label: partial(make_index, source, folder / "index")}, repeats)[label]
        (folder / "index").unlink()
        note = f"{made['seconds'].median / count * 1e6:.2f} µs a file"
        bench.row(f"{label}: listing", made["seconds"], "s", note=note)
        bench.row(f"{label}: index, beside the names", made["bytes"], "bytes a file", at_most=64)
        bench.row(f"{label}: peak memory beyond the index", made["memory"], "MB", at_most=256)
        with harness.Mount(source, *SERVER, "--no-fill", cache=folder / "cache") as mount:
            if at_rest:
                daemon_at_rest(bench, label, mount)
        offline = bench.measure({"offline": partial(offline_seconds, source, folder / "cache")})["offline"]
        bench.row(f"{label}: mounting --offline", offline, "s", at_most=1)
    return made["seconds"].median / count


def run(bench):
    one_size(bench, 100, bench.scaled(1000))
    million = one_size(bench, 1000, bench.scaled(1000), at_rest=True)
    ten_million = one_size(bench, 10_000, bench.scaled(1000), repeats=1)
    bench.row("listing time a file, with ten times the folders", ten_million / million, note="1 is linear")
    one_size(bench, 1, bench.scaled(1_000_000))
