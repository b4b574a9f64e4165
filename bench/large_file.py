"""large_file.py PATH WAY: prints the seconds that it takes to open a large file and read it in one way.

With --again the file is read once, and only a second reading is timed. With --warm MDSFS it is fetched whole once it is open.
"""

import argparse
import mmap
import os
import random
import subprocess
import time

SAMPLE = 128 << 10


def shuffled(fd):
    offsets = list(range(0, os.fstat(fd).st_size - SAMPLE, SAMPLE))
    random.Random(0).shuffle(offsets)
    return offsets


def read_through(fd, step):
    buffer = bytearray(step)
    os.lseek(fd, 0, os.SEEK_SET)
    while os.readv(fd, [buffer]):
        pass


def pread_shuffled(fd):
    for offset in shuffled(fd):
        os.pread(fd, SAMPLE, offset)


def copy_mapped(fd, offsets):
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as mapped:
        for offset in offsets:
            mapped.seek(offset)
            mapped.read(SAMPLE)


WAYS = {
    "first byte": lambda fd: os.read(fd, 1),
    "read, 1 MiB": lambda fd: read_through(fd, 1 << 20),
    "read, 4 KiB": lambda fd: read_through(fd, 4 << 10),
    "mmap, in order": lambda fd: copy_mapped(fd, sorted(shuffled(fd))),
    "mmap, shuffled": lambda fd: copy_mapped(fd, shuffled(fd)),
    "pread, shuffled": pread_shuffled,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
parser.add_argument("way", choices=WAYS)
parser.add_argument("--again", action="store_true")
parser.add_argument("--warm", metavar="MDSFS")
arguments = parser.parse_args()

began = time.perf_counter()
descriptor = os.open(arguments.path, os.O_RDONLY)
if arguments.warm:
    subprocess.run([arguments.warm, "warm", arguments.path], check=True, stdout=subprocess.DEVNULL)
if arguments.again:
    WAYS["read, 1 MiB"](descriptor)
    began = time.perf_counter()
WAYS[arguments.way](descriptor)
print(time.perf_counter() - began)
