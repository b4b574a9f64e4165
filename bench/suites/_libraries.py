"""Reads one epoch of images with a format's usual library: _libraries.py FORMAT PATH ORDER SECONDS.

A script of its own, since the Python that has pyarrow is not the one that has lmdb and msgpack. It prints the
images a second of a whole epoch, opening included. An epoch is cut short after SECONDS, and the rest taken to
go at the same pace. Each reader returns the number of images, and a function from a number to one's bytes.
"""

import bisect
import functools
import importlib
import io
import itertools
import os
import random
import sys
import tarfile
import time
import zipfile
from pathlib import Path

from PIL import Image


def open_files(path):
    paths = sorted(Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return len(paths), lambda number: paths[number].read_bytes()


def open_tar(path):
    archive = tarfile.open(path)
    members = archive.getmembers()
    return len(members), lambda number: archive.extractfile(members[number]).read()


def open_zip(path):
    archive = zipfile.ZipFile(path)
    members = archive.infolist()
    return len(members), lambda number: archive.read(members[number])


def open_lmdb(path):
    import lmdb

    transaction = lmdb.open(path, subdir=False, readonly=True, lock=False).begin()
    keys = list(transaction.cursor().iternext(values=False))
    return len(keys), lambda number: transaction.get(keys[number])


def open_parquet(path):
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    starts = [0, *itertools.accumulate(sizes)]

    @functools.lru_cache(maxsize=1)
    def images_of(group):
        return file.read_row_group(group, ["image"], use_threads=False)["image"]

    def read(number):
        group = bisect.bisect_right(starts, number) - 1
        return images_of(group)[number - starts[group]].as_py()

    return starts[-1], read


def open_msgpack(path):
    """The format has no index, so a first pass finds the records."""
    import msgpack

    file = open(path, "rb")
    unpacker = msgpack.Unpacker(file)
    starts = [0, *(unpacker.tell() for _ in unpacker)]

    def read(number):
        file.seek(starts[number])
        return msgpack.unpackb(file.read(starts[number + 1] - starts[number]))["image"]

    return len(starts) - 1, read


def make_order(count, order):
    return list(range(count)) if order == "sequential" else random.Random(0).sample(range(count), count)


def epoch_rate(began, order, load, limit):
    opened, done = time.perf_counter(), 0
    for number in order:
        load(number)
        done += 1
        if time.perf_counter() - opened > limit:
            break
    return len(order) / (opened - began + (time.perf_counter() - opened) * len(order) / done)


READERS = {
    "files": (open_files, None),
    "zip": (open_zip, None),
    "tar": (open_tar, None),
    "lmdb": (open_lmdb, "lmdb"),
    "parquet": (open_parquet, "pyarrow.parquet"),
    "msgpack": (open_msgpack, "msgpack"),
}


def main(kind, path, order, seconds):
    open_dataset, library = READERS[kind]
    if library:
        importlib.import_module(library)  # before the clock starts
    Image.preinit()
    began = time.perf_counter()
    count, read = open_dataset(path)

    def load(number):
        return Image.open(io.BytesIO(read(number))).convert("RGB")

    print(epoch_rate(began, make_order(count, order), load, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
