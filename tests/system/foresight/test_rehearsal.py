"""Samples inside large files, and files opened from C, through the real libraries. large/jobs.py runs many
in one process."""

import fcntl
import json
import os

import harness
import pytest
from harness import PROGRAMS

SCRIPTS = PROGRAMS / "large"
PACKAGE = {"PYTHONPATH": harness.ROOT / "src/python", "MDSFS_LIBRARY": harness.BUILD / ".libs/libmds.so"}
COUNT, SIDE, SHARE = 400, 96, 0.25

# Each reader's data, and how many times its share of the bytes it may fetch.
RANGES = {
    "hdf5": ("hdf5", 2.5),  # it reads 64 KiB for each row of 27
    "hdf5_chunked": ("hdf5_chunked", 1.5),
    "hdf5_opened_early": ("hdf5_gzip", 1.5),
    "npy": ("npy", 1.5),
    "views": ("npy", 1.5),
    "in_worker_init": ("npy", 1.5),
    "whole_batches": ("npy", 1.5),
    "to_cuda": ("npy", 1.5),
    "own_generator": ("npy", 1.5),
    "file_then_row": ("npy", 1.5),
    "memmap": ("npy", 1.5),
    "fromfile": ("npy", 1.5),
    "lmdb": ("lmdb", 1.5),
    "lmdb_one_transaction": ("lmdb", 1.5),
    "offsets": ("offsets", 1.5),
    "arrow": ("arrow", 2),
    "frames": ("videos", 0.06),
}
FILES = {"pyav": "clips", "opencv": "clips"}
ITERABLES = {"wrapper": "photos", "wrapped_npy": "npy", "webdataset": "shards"}
AWKWARD = {"random_rows": "npy", "hdf5_half_opened": "hdf5_chunked", "by_program": "videos"}
DATA = {**{name: data for name, (data, _) in RANGES.items()}, **FILES, **ITERABLES, **AWKWARD}
SEEDED = ["own_generator"]
WITHOUT_FUSE = ["hdf5_opened_early", "npy", "memmap", "fromfile", "lmdb", "pyav"]


def train_all(folder, python, front_ends, env):
    """Each reader on the local files, and under mdsfs run on a copy of its own. `front_ends` has each one's readers."""
    used = {name: DATA[name] for names in front_ends.values() for name in names}
    harness.run(python, SCRIPTS / "makers.py", folder / "local", COUNT, SIDE, *dict.fromkeys(used.values()))
    (folder / "source").mkdir()
    for name, data in used.items():
        (folder / "source" / name).symlink_to(folder / "local" / data)
    env = {**env, "MDSFS_QUIET": None, "OMP_NUM_THREADS": "1"}

    def train(jobs, *launcher):
        lines = "".join(
            json.dumps({"share": SHARE, "seeded": job["name"] in SEEDED, **job}, default=str) + "\n"
            for job in jobs
        )
        result = harness.run(*launcher, python, SCRIPTS / "jobs.py", input=lines, env=env, timeout=220)
        return dict(zip((job["name"] for job in jobs), map(json.loads, result.stdout.splitlines())))

    results = {"local": train([{"name": name, "root": folder / "local" / used[name]} for name in used])}
    for front_end, names in front_ends.items():
        at = folder / front_end
        launcher = [harness.MDSFS, "run", folder / "source", at, "--no-fill", "--cache-dir", f"{at}-cache"]
        launcher += ["--cache-size", "1M"]  # with space, ranges are rounded out to blocks that can be kept
        launcher += ["--no-fuse"] if front_end == "preload" else []
        jobs = [{"name": name, "root": at / name, "mount": at, "hold": True} for name in names]
        results[front_end] = train(jobs, *launcher, "--")
    sizes = {name: sum(p.stat().st_size for p in (folder / "source" / name).iterdir()) for name in used}
    return {**results, "sizes": sizes}


@pytest.fixture(scope="session")
def results(conda, tmp_path_factory):
    """Made once for all of pytest's workers."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (shared / "rehearsals.json").open("a+") as kept:
        fcntl.flock(kept, fcntl.LOCK_EX)
        if not os.fstat(kept.fileno()).st_size:
            front_ends = {"fuse": DATA, "preload": WITHOUT_FUSE}
            json.dump(
                train_all(tmp_path_factory.mktemp("large"), conda / "python", front_ends, PACKAGE), kept
            )
        kept.seek(0)
        return json.load(kept)


def checked(results, front_end, name):
    ours, local = results[front_end][name], results["local"][name]
    assert ours["digests"] == local["digests"] and ours["digests"]
    assert ours["generator"] == local["generator"]
    return ours


def grew(job, key, start, end="at_end"):
    return job[end][key] - job[start][key]


def cases(names):
    return [("fuse", name) for name in names] + [("preload", name) for name in names if name in WITHOUT_FUSE]


def check_ranges(results, front_end, name):
    job = checked(results, front_end, name)
    assert "the ranges by rehearsing dataset[i]" in job["said"]
    fetched = grew(job, "bytes_fetched", "at_loader", "at_first_draw")
    assert 0 < fetched <= RANGES[name][1] * SHARE * results["sizes"][name]
    # The readers were held until the hook said that all was here. What they then missed, it hadn't foreseen.
    assert (
        not grew(job, "reads", "at_first_draw") or grew(job, "bytes_fetched", "at_first_draw") <= fetched / 10
    )


@pytest.mark.parametrize(("front_end", "name"), cases(RANGES))
def test_ranges_are_fetched_ahead_and_little_else(results, front_end, name):
    check_ranges(results, front_end, name)


@pytest.mark.gvisor
def test_ranges_are_learned_with_no_fuse_under_the_systems_pytorch(tmp_path):
    """One reader's ranges are found by its page faults, and the other's by its system calls."""
    names = ["npy", "fromfile"]
    results = train_all(tmp_path, harness.PYTHON, {"preload": names}, {})
    for name in names:
        check_ranges(results, "preload", name)
        ahead = grew(results["preload"][name], "bytes_fetched", "at_loader", "at_first_draw")
        assert ahead >= SHARE * results["sizes"][name] / 2


@pytest.mark.parametrize(("front_end", "name"), cases([*FILES, "wrapper"]))
def test_opens_are_foreseen(results, front_end, name):
    job = checked(results, front_end, name)
    assert grew(job, "opens", "at_loader") >= job["samples"] >= 50
    assert grew(job, "misses", "at_loader") <= 0.05 * job["samples"] + 1


def test_an_iterable_around_a_mapped_array_publishes_ranges(results):
    job = checked(results, "fuse", "wrapped_npy")
    assert grew(job, "ranges", "at_loader") >= job["samples"] / 2


def test_shuffled_shards_are_opened_in_the_published_order(results):
    job = checked(results, "fuse", "webdataset")
    assert grew(job, "scheduled", "at_loader") == 8


def test_places_that_are_drawn_at_random_are_named_and_not_fetched(results):
    job = checked(results, "fuse", "random_rows")
    assert "at random" in job["said"] and "--seed-samples" in job["said"] and "learned" not in job["said"]
    assert grew(job, "bytes_fetched", "at_loader", "at_first_draw") < results["sizes"]["random_rows"] / 100


def test_a_dataset_that_a_miss_has_broken_gets_a_fresh_rehearser(results):
    assert "the ranges by rehearsing" in checked(results, "fuse", "hdf5_half_opened")["said"]


def test_large_files_that_a_program_reads_are_scheduled_as_files(results):
    job = checked(results, "fuse", "by_program")
    assert grew(job, "scheduled", "at_loader") == job["samples"]


@pytest.mark.parametrize("front_end", [(), ("--no-fuse",)], ids=["fuse", "preload"])
def test_a_rehearsal_gives_the_trace_of_any_sample(tmp_path, front_end, fuse):
    files = {
        "large": bytes(6 << 20),
        "other": bytes(6 << 20),
        "a/1.txt": b"one",
        "a/2.txt": b"two",
        "b.bin": b"b",
    }
    launcher = [
        "run",
        harness.write_files(tmp_path / "data", files),
        "ds",
        "--cache-dir",
        "cache",
        *front_end,
    ]
    harness.mdsfs(*launcher, "--no-fill", "--", harness.PYTHON, SCRIPTS / "traces.py", "ds", cwd=tmp_path)


ENDINGS = """every_ending holds_nothing long_path own_children child_ends_meanwhile unreaped_child thread_ends
    adopts_orphans signalled ignored small_stack"""


@pytest.mark.gvisor
@pytest.mark.parametrize("case", ENDINGS.split())
def test_the_script_does_not_notice_that_a_fork_has_ended(tmp_path, case):
    harness.mdsfs("run", "--", harness.PYTHON, PROGRAMS / "hook/unnoticed.py", case, cwd=tmp_path)


def with_bound(source, target):
    """The start of a command that sees one file in place of another."""
    if harness.run("unshare", "-rm", "true", check=False).returncode:
        pytest.skip("needs a mount namespace")
    return ["unshare", "-rm", "sh", "-c", f'mount --bind "$0" {target} && exec "$@"', source]


def test_nor_does_it_notice_in_an_image_with_no_sleep():
    script = PROGRAMS / "hook/unnoticed.py", "every_ending"
    harness.run(*with_bound("/dev/null", "/bin/sleep"), harness.PYTHON, *script, env=PACKAGE)


SHORT_OF_MEMORY = """
import signal, sys, time
from mdsfs._hook.channel import ENDING, Channel
from mdsfs._hook.sandbox import REASONS

def report(available):
    with open(sys.argv[1], "r+") as meminfo:
        meminfo.write(f"MemTotal: {8 << 20} kB\\nMemAvailable: {available:9} kB\\n")

signal.signal(signal.SIGCHLD, lambda *_: sys.exit("it was signalled"))
report(4 << 20)
child = Channel()
child.fork(False) and signal.pause()
report(1000)
while child.is_running():
    time.sleep(0.01)
print(REASONS[child.words[ENDING]])
Channel().fork(False)
"""


def test_the_sandbox_ends_first_when_memory_runs_short(tmp_path):
    (meminfo := tmp_path / "meminfo").touch()
    alone = with_bound(meminfo, "/proc/meminfo")
    result = harness.run(*alone, harness.PYTHON, "-c", SHORT_OF_MEMORY, meminfo, env=PACKAGE, check=False)
    assert "near its memory limit" in result.stdout and "OSError: the job is near its" in result.stderr


PUBLISHER = """
import json, os, random, sys, time, mdsfs
path, size, count = sys.argv[1] + "/large", 100_000, 200
offsets = random.Random(0).sample(range(0, os.path.getsize(path) - size, 2 * size), count)
ranges = mdsfs.publish_ranges([(sys.argv[2], 0, 1), *((path, offset, size) for offset in offsets)])
assert len(ranges) == count

def wait_for(key, value):
    deadline = time.monotonic() + 60
    while mdsfs.stats(sys.argv[1])[key] < value:
        assert time.monotonic() < deadline, mdsfs.stats(sys.argv[1])
        time.sleep(0.005)

ours, theirs = os.open(path, os.O_RDONLY), os.open(sys.argv[2], os.O_RDONLY)
os.posix_fadvise(ours, 0, 0, os.POSIX_FADV_RANDOM)
for done, offset in enumerate(offsets, 1):
    wait_for("bytes_fetched", done * size)
    assert os.pread(ours, size, offset) == os.pread(theirs, size, offset)
    ranges.consume(1 + done)
wait_for("ranges", count)
print(mdsfs.stats(sys.argv[1])["bytes_fetched"] / (count * size))
"""


def test_a_loader_publishes_more_ranges_than_fit_at_once(tmp_path, mount):
    source = harness.write_files(tmp_path / "data", {"large": os.urandom(48 << 20)})
    m = mount(source, "--no-fill", "--cache-size", "8M", "--memory", "32M")
    result = harness.run(harness.PYTHON, "-c", PUBLISHER, m.dir, source / "large", env=PACKAGE)
    assert 1 <= float(result.stdout) <= 1.3


def test_a_bad_range_is_refused():
    script = "import mdsfs; mdsfs.publish_ranges([('a', 0, 1), ('b', -1, 1)])"
    result = harness.run(harness.PYTHON, "-c", script, env=PACKAGE, check=False)
    assert "ValueError: range 1 of b has offset -1 and length 1" in result.stderr
