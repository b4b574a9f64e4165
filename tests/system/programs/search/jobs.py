"""Jobs that wait for the search, so that a busy machine doesn't change their counts: jobs.py NAME ROOT"""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import time
import warnings

import holders

ROOT = sys.argv[2]
MISSES_SO_FAR = "user.mdsfs.misses"


def load(path):
    """Slows down while it misses, as on a far link."""
    before = os.getxattr(ROOT, MISSES_SO_FAR)
    with open(path, "rb") as file:
        size = len(file.read())
    if os.getxattr(ROOT, MISSES_SO_FAR) != before:
        time.sleep(0.1)
    return size


def epochs():
    files = holders.images(ROOT)
    for half in files[::2], files[1::2]:
        for path in holders.shuffled(half):
            load(path)


def longer_than_one_look():
    for path in holders.shuffled(holders.images(ROOT)) * 4 + holders.shuffled(labels()):
        load(path)


def labels():
    return [path.replace("images", "labels").replace(".jpg", ".txt") for path in holders.images(ROOT)]


def threads():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(load, holders.shuffled(holders.images(ROOT))))


def forked_workers():
    def work(rank):
        for path in holders.shuffled(holders.images(ROOT))[rank::2]:
            load(path)

    warnings.simplefilter("always")
    for rank in 0, 1:
        if not os.fork():
            work(rank)
            os._exit(0)
    os.wait(), os.wait()


def pool_that_is_handed_each_path():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        files = holders.shuffled(holders.images(ROOT))
        list(pool.imap(load, files))


def another_program_for_each_batch():
    files = holders.shuffled(holders.images(ROOT))[:400]
    for start in range(0, len(files), 8):
        subprocess.run(["cat", *files[start : start + 8]], stdout=subprocess.DEVNULL, check=True)
        time.sleep(0.2 if b"search:" not in os.getxattr(ROOT, "user.mdsfs.stats") else 0)


def numbers_alone():
    holders.numbers_alone(ROOT, load)


def peek(size=0):
    for path in [f"{ROOT}/shards/{number}.bin" for number in range(40)]:
        with open(path, "rb") as file:
            file.read(size)
        wait_for_order(b"40 names")
        return


def lists_side_by_side_after_a_peek():
    peek(1000)
    time.sleep(0.3)  # for the starts of the next shards to come
    walkers = [iter([f"{ROOT}/shards/{n}.bin" for n in range(first, 39, 5)]) for first in (16, 14, 15)]
    for walker in walkers:
        open(next(walker), "rb").close()
    wait_for_order(b"5 names")


def shards_after_a_peek():
    peek()
    for path in [f"{ROOT}/shards/{number}.bin" for number in range(39, 9, -3)]:
        open(path, "rb").close()
        wait_for_order(b"10 names")


def wait_for_order(words):
    deadline = time.monotonic() + 20
    while words not in os.getxattr(ROOT, "user.mdsfs.stats"):
        assert time.monotonic() < deadline, words
        time.sleep(0.01)


def announced():
    files = holders.shuffled(holders.images(ROOT))
    __import__("mdsfs").publish(files[::2])
    for path in files[:12]:
        load(path)


globals()[sys.argv[1]]()
