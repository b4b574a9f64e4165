"""Reads of large files that no loader makes. Prints how many bytes it used, and in how many seconds.

large_reads.py nanogpt|preads|heads FOLDER SECONDS
"""

import json
import os
import random
import sys
import time
from pathlib import Path

import numpy

STEP_SECONDS = 0.02


def nanogpt(folder, block=1024, batch=12):
    """Its get_batch."""
    generator = numpy.random.default_rng(0)
    while True:
        tokens = numpy.memmap(folder / "train.bin", dtype=numpy.uint16, mode="r")
        starts = generator.integers(len(tokens) - block - 1, size=batch)
        yield sum(numpy.array(tokens[start : start + block + 1]).nbytes for start in starts)


def preads(folder, size=1 << 20):
    fd = os.open(folder / "train.bin", os.O_RDONLY)
    starts = range(12345, os.fstat(fd).st_size - size, 2 * size)
    for start in random.Random(0).sample(starts, len(starts)):
        yield len(os.pread(fd, size, start))


def heads(folder, size=512 << 10):
    import mdsfs

    paths = sorted(folder.iterdir())
    random.Random(0).shuffle(paths)
    mdsfs.publish(paths)
    for path in paths:
        with path.open("rb") as file:
            yield len(file.read(size))


def main(name, folder, seconds):
    used, began = 0, time.perf_counter()
    for size in {"nanogpt": nanogpt, "preads": preads, "heads": heads}[name](Path(folder)):
        used += size
        time.sleep(STEP_SECONDS)
        if time.perf_counter() - began > float(seconds):
            break
    print(json.dumps({"used": used, "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
