"""Checks mdsfs beside a real GPU, in at most eight minutes. Writes a JSON file, and prints a table.

It needs mdsfs, this folder, and a Python with PyTorch and torchvision. It makes its own photos and its own slow
store, in TMPDIR, where it takes up to 4 GB.
"""

import argparse
import contextlib
import functools
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy
import photos

BENCH = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
SECONDS = 450  # for all cases, which leaves time to clean up
SECONDS_A_JOB = 100
SECONDS_FIRST_JOB = 200  # a fresh machine may still be fetching CUDA's libraries
DELAY_MS = 30
EIGHT_H100S = 14_300  # photos a second, by MLPerf Storage's step for ResNet-50

BESIDE_CUDA = {
    "forked": "forked workers",
    "spawned": "spawned workers",
    "no-workers": "no workers",
    "npy": "a mapped .npy",
    "to-cuda": ".to(device) in a sample",
    "nccl": "a process group of one rank",
    "compile": "torch.compile",
}
THREADS = sorted({min(count, CORES) for count in (1, 2, 4, 8, 16, 32)})
# Each case, with the seconds that are kept for it, so that an earlier one which hangs can't take its turn.
CASES = {**dict.fromkeys(BESIDE_CUDA, 15), "compile": 45, "resnet": 70, "threads": 70}
OUTCOMES = {True: "yes", False: "**no**", None: "skipped"}


class Failed(Exception):
    pass


def end_session(leader):
    """Ranks have process groups of their own, so it is the session that holds all of a job."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(name)) == leader:
                os.kill(int(name), signal.SIGKILL)


class Check:
    """Each case is a method that fills in `record`, and returns its figures in words or raises Failed."""

    def __init__(self, arguments, scratch, port):
        self.mdsfs, self.small, self.batch_size = arguments.mdsfs, arguments.small, arguments.batch_size
        self.scratch, self.store, self.url = scratch, scratch / "store", f"http://127.0.0.1:{port}"
        self.deadline = None
        self.env = {
            **os.environ,
            **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1"),
            **dict.fromkeys(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"], "lo"),
            "OMP_NUM_THREADS": "1",
            "MDSFS_CHANGES_DIR": str(scratch / "changes"),
            "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
            "TRITON_CACHE_DIR": str(scratch / "triton"),
        }
        self.env.pop("MDSFS_QUIET", None)
        photos.write_photos(scratch / "originals", 32 if self.small else 512)
        self.originals = sorted(scratch.glob("originals/*/*"))

    def dataset(self, name, count, thumbnails=False):
        folder = self.store / name
        if not folder.exists():
            photos.link_photos(folder, count, self.originals)
            files = sorted(folder.glob("*/*"))
            if thumbnails:
                files.append(folder / "thumbnails.npy")
                numpy.save(files[-1], numpy.stack([photos.thumbnail(file) for file in files[:-1]]))
            lines = [f"{file.relative_to(folder)}\t{file.stat().st_size}\n" for file in files]
            folder.with_suffix(".txt").write_text("".join(lines))
        return folder

    def run(self, *command, seconds=SECONDS_A_JOB):
        """The last line of JSON that it prints, and its stderr."""
        limit = min(seconds, self.deadline - time.monotonic())
        if limit < 1:
            raise Failed("no time was left")
        # Files and not pipes, which a process that was left behind would hold open.
        with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+", errors="replace") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            job = subprocess.Popen(list(map(str, command)), env=self.env, start_new_session=True, **streams)
            try:
                problem = job.wait(limit) and f"exit status {job.returncode}"
            except subprocess.TimeoutExpired:
                problem = f"still running after {limit:.0f} s"
            finally:
                job.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(3)
                end_session(job.pid)
            out.seek(0)
            err.seek(0)
            lines, errors = [line for line in out if line.startswith("{")], err.read()
        if problem or not lines:
            raise Failed(f"{problem or 'it printed no result'}\n{errors[-8000:]}")
        return {**json.loads(lines[-1]), "stderr": errors}

    def local(self, script, folder, *options, **limit):
        return self.run(sys.executable, BENCH / script, folder, *options, **limit)

    def remote(self, script, folder, *options, mount=()):
        """From the slow store, with an empty cache."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as own:
            shown, log = Path(own, "ds"), Path(own, "log")
            launcher = [self.mdsfs, "run", f"{self.url}/{folder.name}/", shown, "--no-fuse", *mount]
            launcher += [
                "--manifest",
                folder.with_suffix(".txt"),
                "--cache-dir",
                f"{own}/cache",
                "--log",
                log,
            ]
            return self.run(*launcher, "--", sys.executable, BENCH / script, shown, *options)

    def job(self, folder, case, batch_size, workers):
        device = ["--device=cpu", "--side=32"] if self.small else ["--device=cuda"]
        return "gpu_jobs.py", folder, case, *device, f"--batch-size={batch_size}", f"--workers={workers}"

    def small_job(self, case):
        folder = self.dataset("few", 128 if self.small else 1024, thumbnails=True)
        return self.job(folder, case, *((4, 1) if self.small else (32, 2)))

    @functools.cached_property
    def reference(self):
        return self.local(*self.small_job("forked"), seconds=SECONDS_FIRST_JOB)

    @staticmethod
    def compare(local, ours):
        if ours["batches"] != local["batches"]:
            raise Failed("the batches differ from those from local disk")
        if "learned the order" not in ours["stderr"]:
            raise Failed(f"the hook didn't learn the order\n{ours['stderr']}")

    def beside_cuda(self, case, record):
        try:
            # With no fill, only the hook can bring a sample early.
            ours = record["mdsfs"] = self.remote(*self.small_job(case), "--stats", mount=["--no-fill"])
        except Failed as failure:
            if self.deadline - time.monotonic() < CASES[case]:
                raise
            try:
                record["local"] = self.local(*self.small_job(case))
            except Failed as too:
                first, _, rest = str(failure).partition("\n")
                raise Failed(f"{first}; without mdsfs too\n{rest}\nWithout mdsfs: {too}") from None
            raise
        self.compare(self.reference, ours)
        stats = ours["stats"]
        foreseen = (
            f"{stats['ranges']:,} ranges"
            if case == "npy"
            else f"{stats['scheduled'] / stats['opens']:.0%} of opens"
        )
        backend = f", on {ours['backend']}" if "backend" in ours else ""
        return f"{BESIDE_CUDA[case]}{backend}: the same batches; {foreseen} foreseen"

    def resnet(self, record):
        batch_size, count, workers = (
            (4, 32, 1) if self.small else (self.batch_size, 25_600, min(CORES - 2, 16))
        )
        job = self.job(self.dataset("many", count), "resnet", batch_size, max(workers, 1))
        local = record["local"] = self.local(*job)
        ours = record["mdsfs"] = self.remote(*job, "--stats")
        self.compare(local, ours)
        return (
            f"the same batches; {ours['rate']:,.0f} photos/s, {ours['rate'] / local['rate']:.2f} x local; "
            f"the first batch after {ours['first_batch_seconds']:.1f} s, against {local['first_batch_seconds']:.1f}; "
            f"the device is busy {ours['utilisation']:.0%} of the time, and {local['utilisation']:.0%} from local disk"
        )

    def threads(self, record):
        # The time to fork 32 workers isn't the mount's, so each one's first batch is left out.
        total, skip = (256, 1) if self.small else (131_072, 8192)
        job = "ranks.py", self.dataset("most", total), f"--skip={skip}", "--seconds=5"
        rates = record["photos_a_second"] = {}
        record["eight_h100s"] = EIGHT_H100S
        for count in THREADS[-1:] if self.small else THREADS:
            rates[count] = self.remote(*job, mount=[f"--threads={count}", "--cache-size=2G"])["rate"]
            if not rates[count]:
                raise Failed(f"reading stood still with --threads={count}")
        listed = ", ".join(f"{rate:,.0f} with {count}" for count, rate in rates.items())
        best = max(rates.values()) / EIGHT_H100S
        if not self.small:
            record["local"] = self.local(*job)["rate"]
            listed += f"; {record['local']:,.0f} from local disk"
        return f"photos/s by --threads: {listed}; at best {best:.2f} x eight H100s"

    def attempt(self, case):
        record, began = {"case": case, "passed": False}, time.monotonic()
        method = functools.partial(self.beside_cuda, case) if case in BESIDE_CUDA else getattr(self, case)
        if case == "compile" and self.reference["torch"].startswith("1."):
            return {**record, "passed": None, "summary": "needs PyTorch 2"}
        try:
            record.update(summary=method(record), passed=True)
        except Failed as failure:
            record.update(summary=str(failure).partition("\n")[0], details=str(failure))
        except Exception as error:
            record.update(summary=repr(error), details=traceback.format_exc())
        return {**record, "seconds": time.monotonic() - began}


def parse_arguments():
    installed = os.environ.get("MDSFS_INSTALLED")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument(
        "--mdsfs",
        default=f"{installed}/bin/mdsfs" if installed else "mdsfs",
        metavar="PROGRAM",
        help="the one on PATH by default",
    )
    parser.add_argument(
        "--output", type=Path, default=Path("gpu-check.json"), metavar="FILE", help="(%(default)s)"
    )
    parser.add_argument(
        "--batch-size", type=int, default=256, help="of ResNet-50; lower it below 16 GB (256)"
    )
    parser.add_argument("--small", action="store_true", help="on the CPU and tiny, to try the check itself")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(CASES):
        parser.error(f"no case is named {name}; there are {', '.join(CASES)}")
    if not shutil.which(arguments.mdsfs):
        parser.error(f"can't run {arguments.mdsfs}; name the bundle's bin/mdsfs with --mdsfs")
    if not os.access(arguments.output.parent, os.W_OK):
        parser.error(f"can't write in {arguments.output.parent}; name another file with --output")
    return arguments


@contextlib.contextmanager
def slow_store(folder):
    """Yields its port."""
    options = f"--delay-ms={DELAY_MS}", f"--processes={min(max(CORES // 4, 1), 8)}"
    command = [sys.executable, BENCH / "slow_store.py", folder, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as store:
        yield int(store.stdout.readline())


def main():
    arguments, deadline = parse_arguments(), time.monotonic() + SECONDS
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cases = arguments.cases or list(CASES)
    with tempfile.TemporaryDirectory(prefix="mdsfs-gpu-") as scratch, slow_store(f"{scratch}/store") as port:
        check = Check(arguments, Path(scratch), port)
        check.deadline = deadline
        try:
            machine = {key: check.reference[key] for key in ("device", "torch", "cuda")}
        except Failed as failure:
            sys.exit(f"Training fails here even without mdsfs: {failure}")
        version = subprocess.check_output([arguments.mdsfs, "--version"], text=True).partition("\n")[0]
        machine.update(cores=CORES, linux=platform.release(), python=platform.python_version(), mdsfs=version)
        results = {
            "version": 1,
            "small": arguments.small,
            "delay_ms": DELAY_MS,
            "machine": machine,
            "cases": [],
        }
        print("{mdsfs} on {device} and {cores} cores, with PyTorch {torch}\n".format(**machine))
        print("| Case | Passed | Result |\n|---|---|---|", flush=True)
        for done, case in enumerate(cases, 1):
            kept, left = sum(CASES[later] for later in cases[done:]), deadline - time.monotonic()
            # Where there is too little for all, each gets its share.
            check.deadline = deadline - kept * min(1, left / (kept + CASES[case]))
            record = check.attempt(case)
            results["cases"].append(record)
            arguments.output.write_text(json.dumps(results, indent=1) + "\n")
            print(f"| {case} | {OUTCOMES[record['passed']]} | {record['summary']} |", flush=True)
    print(f"\nThe figures, and each job's messages, are in {arguments.output}")
    sys.exit(any(record["passed"] is False for record in results["cases"]))


if __name__ == "__main__":
    main()
