"""Rehearses awkward samples on the mount in its argument, with no PyTorch. Fails if a trace isn't as it should be."""

import contextlib
import ctypes
import mmap
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mdsfs._hook.channel import Channel
from mdsfs._hook.rehearser import GUESSING, Rehearser, Request
from mdsfs._hook.task import Task
from mdsfs._hook.trace import GUESS, HIT, MISS

ROOT, LIBC = Path(sys.argv[1]), ctypes.CDLL(None)
LARGE = ROOT / "large"
EARLY = open(LARGE, "rb", 0)
EARLY_MAPPING = mmap.mmap(EARLY.fileno(), 0, access=mmap.ACCESS_COPY)


def read(path, offset=0):
    with open(path, "rb", 0) as file:
        return os.pread(file.fileno(), 10, offset)


def stream():
    with open(LARGE, "rb", 0) as file:
        while file.read(1000):
            pass


def crash_on_zeros():
    with open(LARGE, "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    LIBC.strtok_r(
        None, b" ", ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)) + (5 << 20))
    )


def read_then_compute():
    read(LARGE)
    sum(number for number in range(100))


def read_then_crash():
    read(LARGE)
    os.abort()


def never_gives_up():
    while True:
        with contextlib.suppress(BaseException):
            return read(LARGE, 5 << 20)


def on_two_threads():
    both = threading.Barrier(2)  # or the first one's error may cancel the second

    def with_signals_blocked(path):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        both.wait()
        return read(path, 5 << 20)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(with_signals_blocked, [LARGE, ROOT / "other"]))


def inherited():
    return EARLY_MAPPING[9000], os.pread(EARLY.fileno(), 10, 5 << 20)


def long_copy():
    return EARLY_MAPPING[5 << 20 : (5 << 20) + 99 * mmap.PAGESIZE]


def look_then_copy():
    """As LMDB, which looks at a value's first page in one place, and copies it in another, with no Python between."""
    start = 5 << 20
    look = map(EARLY_MAPPING.__getitem__, [start])
    copy = map(bytes, map(memoryview(EARLY_MAPPING).__getitem__, [slice(start, start + 9 * mmap.PAGESIZE)]))
    return list(zip(look, copy))


def small_files():
    first, second = sorted((ROOT / "a").iterdir())
    assert read(first) == read(second) == b"one"
    read(ROOT / "b.bin")


def check():
    rehearser = Rehearser(Task(None, iter(()), list, lambda sample, *_: sample(), None, tuple), id)

    def trace(sample, **settings):
        return rehearser.rehearse([Request((sample, 0, 0), **settings)])[0]

    def seen(sample, **settings):
        return [(Path(a.path).name, a.offset, a.outcome) for a in trace(sample, **settings).accesses]

    for _ in range(20):  # Python calls a function in another way once it is hot
        read(__file__)
    (first,) = trace(stream).accesses
    *hits, miss = trace(stream, arrived=[first.at(0, 5 << 20)]).accesses
    assert (
        miss.outcome == MISS
        and miss.offset == sum(hit.end - hit.offset for hit in hits) == (5 << 20) // 1000 * 1000
    )

    whole = trace(read_then_compute)
    depth, _ = whole.accesses[0].site
    assert whole.is_whole and trace(read_then_compute, last=(depth, 2)).is_whole
    assert trace(read_then_compute, last=(depth, 1)) == (whole.accesses, False, "")

    assert seen(inherited) == [("large", 8192, HIT), ("large", 5 << 20, MISS)]
    for sample, pages in (long_copy, 99), (look_then_copy, 9):
        (miss,) = trace(sample).accesses
        assert (miss.offset, miss.end - miss.offset, miss.outcome) == (5 << 20, pages * mmap.PAGESIZE, MISS)
    assert sorted(seen(on_two_threads)) == [("large", 5 << 20, MISS), ("other", 5 << 20, MISS)]

    assert seen(small_files, mode=GUESSING) == [("1.txt", 0, MISS)]
    assert seen(small_files, arrived=trace(small_files).accesses) == [("1.txt", 0, HIT), ("2.txt", 0, MISS)]
    assert seen(small_files, mode=GUESSING) == [("1.txt", 0, HIT), ("2.txt", 0, GUESS), ("b.bin", 0, MISS)]

    assert not rehearser.restarts
    assert seen(crash_on_zeros) == seen(never_gives_up) == [("large", 5 << 20, MISS)]
    accesses, is_whole, error = trace(read_then_crash)
    assert (len(accesses), error, is_whole, rehearser.restarts) == (1, "a crash", True, 3)
    (hit,) = trace(long_copy, arrived=[miss.at(5 << 20, 6 << 20)]).accesses
    assert (hit.offset, hit.end - hit.offset, hit.outcome) == (5 << 20, 99 * mmap.PAGESIZE, HIT)
    assert LIBC.prctl(3) == 0, "it could dump core"


child = Channel()
if child.fork(is_patient=False):
    try:
        check()
        child.send("verdict", "passed")
    except BaseException:
        child.send("verdict", traceback.format_exc())
    os._exit(0)
while child.is_running():
    time.sleep(0.01)
verdict = dict(child.messages()).get("verdict")
assert verdict == "passed", verdict
