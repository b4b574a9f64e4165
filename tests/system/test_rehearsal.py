"""Samples inside large files, and files opened from C, through the real libraries. large/jobs.py runs many
in one process."""

import fcntl
import json
import os
from pathlib import Path

import harness
import pytest

SCRIPTS = Path(__file__).parent / "large"
PACKAGE = {"PYTHONPATH": harness.ROOT / "src/python", "MDSFS_LIBRARY": harness.BUILD / ".libs/libmds.so"}
COUNT, SIDE, SHARE = 400, 96, 0.25

# Each reader's data, and how many times its share of the bytes it may fetch.
RANGES = {
    "hdf5": ("hdf5", 2.5),  # it reads 64 KiB for each row of 27
    "hdf5_chunked": ("hdf5_chunked", 1.5),
    "hdf5_gzip": ("hdf5_gzip", 1.5),
    "hdf5_opened_early": ("hdf5_gzip", 1.5),
    "npy": ("npy", 1.5),
    "views": ("npy", 1.5),
    "file_then_row": ("npy", 1.5),
    "memmap": ("npy", 1.5),
    "fromfile": ("npy", 1.5),
    "lmdb": ("lmdb", 1.5),
    "lmdb_one_transaction": ("lmdb", 1.5),
    "offsets": ("offsets", 1.5),
    "arrow": ("arrow", 2),
    "frames": ("videos", 0.06),
}
FILES = {"pyav": "clips", "opencv": "clips", "librosa": "sounds"}
ITERABLES = {"wrapper": "photos", "wrapped_npy": "npy", "webdataset": "shards"}
AWKWARD = {"random_rows": "npy", "hdf5_half_opened": "hdf5_chunked", "by_program": "videos"}
DATA = {**{name: data for name, (data, _) in RANGES.items()}, **FILES, **ITERABLES, **AWKWARD}
WITHOUT_FUSE = ["hdf5_opened_early", "npy", "memmap", "fromfile", "lmdb", "pyav"]


def train_all(folder, python):
    """Each reader on the local files, and under mdsfs run on a copy of its own."""
    harness.run(python, SCRIPTS / "makers.py", folder / "local", COUNT, SIDE, *dict.fromkeys(DATA.values()))
    (folder / "source").mkdir()
    for name, data in DATA.items():
        (folder / "source" / name).symlink_to(folder / "local" / data)

    def train(jobs, *launcher):
        lines = "".join(json.dumps({"share": SHARE, **job}, default=str) + "\n" for job in jobs)
        env = {"MDSFS_QUIET": None, "OMP_NUM_THREADS": "1"}
        result = harness.run(*launcher, python, SCRIPTS / "jobs.py", input=lines, env=env, timeout=220)
        return dict(zip((job["name"] for job in jobs), map(json.loads, result.stdout.splitlines())))

    results = {"local": train([{"name": name, "root": folder / "local" / DATA[name]} for name in DATA])}
    for front_end, names, options in ("fuse", DATA, []), ("preload", WITHOUT_FUSE, ["--no-fuse"]):
        at = folder / front_end
        launcher = [harness.MDSFS, "run", folder / "source", at, "--no-fill", "--cache-dir", f"{at}-cache"]
        launcher += ["--cache-size", "1M"]  # with space, ranges are rounded out to blocks that can be kept
        jobs = [{"name": name, "root": at / name, "mount": at, "hold": True} for name in names]
        results[front_end] = train(jobs, *launcher, *options, "--")
    sizes = {name: sum(p.stat().st_size for p in (folder / "source" / name).iterdir()) for name in DATA}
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
            json.dump(train_all(tmp_path_factory.mktemp("large"), conda / "python"), kept)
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


@pytest.mark.parametrize(("front_end", "name"), cases(RANGES))
def test_ranges_are_fetched_ahead_and_little_else(results, front_end, name):
    job = checked(results, front_end, name)
    assert "the ranges by rehearsing dataset[i]" in job["said"]
    fetched = grew(job, "bytes_fetched", "at_loader", "at_first_draw")
    assert 0 < fetched <= RANGES[name][1] * SHARE * results["sizes"][name]
    # The readers were held until the hook said that all was here. What they then missed, it hadn't foreseen.
    assert (
        not grew(job, "reads", "at_first_draw") or grew(job, "bytes_fetched", "at_first_draw") <= fetched / 10
    )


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


def test_places_that_are_drawn_at_random_are_given_up(results):
    assert "read at places that they draw at random" in checked(results, "fuse", "random_rows")["said"]


def test_a_dataset_that_trying_it_out_has_broken_gets_a_fresh_copy(results):
    assert "the ranges by rehearsing" in checked(results, "fuse", "hdf5_half_opened")["said"]


def test_large_files_that_a_program_reads_are_scheduled_as_files(results):
    job = checked(results, "fuse", "by_program")
    assert grew(job, "scheduled", "at_loader") == job["samples"]


TAKES = """
import ctypes, fcntl, mmap, os, sys
from mdsfs._hook import rehearsal, sandbox
from mdsfs._hook.rehearsal import Inherited, Mode, Site
from mdsfs._hook.rehearser import Rehearser
from mdsfs._mounts import Mounts

large, kept, libc = sys.argv[1] + "/large", sys.argv[2].encode(), ctypes.CDLL(None)

def change_from_c():
    assert libc.open(kept, os.O_WRONLY | os.O_TRUNC) == libc.open(kept + b"2", os.O_CREAT, 0o600) == -1
    assert libc.rename(kept, kept + b"2") == libc.unlink(kept) == libc.truncate(kept, ctypes.c_long(0)) == -1
    assert libc.chmod(kept, 0) == libc.utime(kept, None) == -1
    assert libc.flock(os.open(kept, os.O_RDONLY), fcntl.LOCK_EX) == 0

def crash():
    os.kill(os.getpid(), 9)

def stream():
    fd = os.open(large, os.O_RDONLY)
    while os.read(fd, 1000):
        pass

def crash_on_zeros():
    file = open(large, "r+b")
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapped := mmap.mmap(file.fileno(), 0)))
    libc.strtok_r(None, b" ", ctypes.c_void_p(address + (5 << 20)))

def read_then_compute():
    os.pread(os.open(large, os.O_RDONLY), 10, 0)
    sum(number for number in range(100))

class Samples:
    def __getitem__(self, sample):
        globals()[sample]()

def take(sample, last=None):
    return rehearser.play([(sample, last)])[0]

rehearser = Rehearser(Samples(), Inherited(Mounts()))
assert take("change_from_c") == ([], "", True)
with open(kept) as file:
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

(first,) = take("stream").accesses
rehearsal.allow(first.key, 0, 5 << 20)
*read, miss = take("stream").accesses
assert miss.missed and miss.offset == sum(access.length for access in read) == (5 << 20) // 1000 * 1000

whole = take("read_then_compute")
assert whole.is_whole and take("read_then_compute", Site(whole.accesses[0].depth, 1)).is_whole
assert take("read_then_compute", Site(whole.accesses[0].depth, 0)) == (whole.accesses, "", False)

rehearser.stop()
sandbox._block_writes_in_python(2)
sandbox._permits.append(True)
(miss,), error, _ = take("crash_on_zeros")
assert (miss.offset, miss.missed, error, rehearser.restarts) == (5 << 20, True, "", 1)

cues = [("stream", None)] * 20 + [("crash", None)]
while cues:
    cues = cues[len(rehearser.play(cues)) :]
assert rehearser.restarts <= 4

# A file whose start a rehearsal has read is still seen to open.
assert rehearsal.play(Samples(), "stream", Mode.FIRST_OPEN).accesses[0].key == first.key
"""


def test_a_take_changes_no_file_and_never_loses_its_miss(tmp_path, mount):
    """Outside the sandbox, as on a kernel with no Landlock."""
    source = harness.write_files(tmp_path / "data", {"large": bytes(6 << 20), "kept": b"kept"})
    harness.run(harness.PYTHON, "-c", TAKES, mount(source, "--no-fill").dir, source / "kept", env=PACKAGE)
    assert (source / "kept").read_bytes() == b"kept"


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


HABITS = """
import random
from mdsfs._hook.habits import PAGE, Habits, Rule
from mdsfs._hook.rehearsal import Access

def access(offset, length, depth=1):
    return Access("f", 1, 1 << 50, offset, length, depth, False)

def pages(offset, length):
    return access(offset // PAGE * PAGE, -(-(offset + length) // PAGE) * PAGE - offset // PAGE * PAGE)

generator = random.Random(0)
for _ in range(200):
    start, size, count = generator.randrange(9000), generator.randrange(1, 300_000), 10 ** generator.randint(3, 6)
    rule, irregular = Rule(), Rule()
    for index in generator.sample(range(count), 24):
        rule.learn(index, [pages(start + index * size, size)])
        irregular.learn(index, [pages(start + index * size + generator.randrange(20 * PAGE), size)])
    assert not irregular.lines
    (line,) = rule.lines
    for index in generator.sample(range(count), 20):
        real, guess = pages(start + index * size, size), line.at(index)
        assert abs(guess.offset - real.offset) < 2 * PAGE and abs(guess.end - real.end) < 2 * PAGE, (line, size)

chunks, indexed = Rule(), Rule()
for index in generator.sample(range(3000), 24):
    chunks.learn(index, [access(index * 76800 + index // 57 * 3656 + 8, 76800)])
for index in range(24):
    indexed.learn(index, [access(1 << 40, 100)] * (index % 4 == 0) + [access(index * 76800 + 8, 76800)])
assert not chunks.lines and not indexed.lines

habits = Habits()
for index in range(8):
    assert not habits.plan((2, 0)).is_final
    take = [access(index * PAGE, 16), access(index + 1 << 30, 90_000, 2), access((index + 1 << 30) + 90_000, PAGE, 3)]
    habits.learn(take, take, [])
assert habits.plan((1, 0)) == (0, False, 0) and habits.plan((2, 0)) == (PAGE, True, 0)
take.append(access(77, 8, 4))
habits.learn(take, take, [])
assert not habits.plan((2, 0)).is_final

habits, short = Habits(), take[:-1]
for ending in [None, None, (3, 0)]:
    habits.learn_ending(short, short, [])
    assert habits.last == ending
habits.learn_ending(take, short, [])
assert habits.last, 'what followed was here already'
habits.learn_ending(take, take, [])
for _ in range(5):
    habits.learn_ending(short, short, [])
    assert not habits.last

habits, loop, first_turn = Habits(), access(0, 10 * PAGE), access(0, PAGE)
for _ in range(8):
    habits.learn_ending([loop], [loop], [first_turn])
    habits.learn([loop], [loop], [first_turn])
assert not habits.last and habits.plan((1, 0)) == (9 * PAGE, True, 0)

habits = Habits()
for index in range(8):
    video = [access(0, 1000), access((1 << 50) - 500 - index, 500 + index, 2), access(44, 1000, 3)]
    habits.learn(video, video, [])
assert habits.plan((1, 0)) == (44, False, 507)
"""


def test_rules_and_last_reads_are_learned_from_examples():
    harness.run(harness.PYTHON, "-c", HABITS, env=PACKAGE)
