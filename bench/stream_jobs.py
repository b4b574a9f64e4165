"""Jobs that go through files in an order that nobody announces. The GPU is a sleep.

stream_jobs.py make DATA FOLDER SCALE
stream_jobs.py run JOB FOLDER [SECONDS]    prints what it used, in how long, and a digest of each batch
"""

import itertools
import json
import os
import random
import struct
import sys
import time
import zlib
from pathlib import Path

import numpy
import pyarrow
from pyarrow import parquet

PHOTO = 110_000


def photos(count, seed):
    generator = random.Random(seed)
    return [generator.randbytes(round(PHOTO * generator.uniform(0.9, 1.1))) for _ in range(count)]


def make_tokens(folder, scale):
    (folder / "tokens_0.bin").write_bytes(os.urandom(60_000_000))
    for number in range(1, round(12 * scale)):
        (folder / f"tokens_{number}.bin").hardlink_to(folder / "tokens_0.bin")


def write_table(path, rows):
    table = pyarrow.table({"image": photos(rows, path.name)})
    parquet.write_table(table, path, row_group_size=24, compression="none", use_dictionary=False)


def make_tables(folder, scale):
    for number in range(round(24 * scale)):
        write_table(folder / f"train-{number:05}.parquet", 8 * 24)


def make_table(folder, scale):
    write_table(folder / "train.parquet", round(192 * scale) * 24)


def write_uneven_table(path, groups):
    """Of 6 to 42 photos each."""
    table, draw = pyarrow.table({"image": photos(42, path.name)}), random.Random(path.name)
    with parquet.ParquetWriter(path, table.schema, compression="none", use_dictionary=False) as writer:
        for _ in range(groups):
            writer.write_table(table[: draw.randint(6, 42)])


def make_uneven_tables(folder, scale):
    for number in range(round(12 * scale)):
        write_uneven_table(folder / f"train-{number:05}.parquet", 12 + number * 5 % 9)


def make_uneven_table(folder, scale):
    write_uneven_table(folder / "train.parquet", round(192 * scale))


def make_pairs(folder, scale):
    for kind in "images", "labels":
        (folder / kind).mkdir()
    for number, photo in enumerate(photos(round(1600 * scale), 0)):
        (folder / f"images/{number}.jpg").write_bytes(photo)
        (folder / f"labels/{number}.txt").write_text(f"{number % 80} 0.5 0.5 0.2 0.2\n")


def make_records(folder, scale):
    for number in range(round(16 * scale)):
        records = (struct.pack("<Q", len(photo)) + photo for photo in photos(200, number))
        (folder / f"train-{number:05}.records").write_bytes(b"".join(records))


def by_number(paths):
    return sorted(paths, key=lambda path: int("0" + "".join(filter(str.isdigit, path.name))))


def batches(samples, size):
    return iter(lambda: list(itertools.islice(samples, size)), [])


def shards(folder):
    return ([numpy.fromfile(path, numpy.uint8)] for path in by_number(folder.iterdir()))


def row_groups(folder, rank=1, ranks=4):
    for path in sorted(folder.iterdir()):
        with parquet.ParquetFile(path) as file:
            for group in range(rank, file.num_row_groups, ranks):
                yield file.read_row_group(group)["image"].to_pylist()


def pairs(folder):
    images = sorted((folder / "images").iterdir())
    return batches(
        (path.read_bytes() + (folder / f"labels/{path.stem}.txt").read_bytes() for path in images), 16
    )


def numbers(folder):
    return batches((path.read_bytes() for path in by_number((folder / "images").iterdir())), 16)


def records(path):
    with open(path, "rb", buffering=256 << 10) as file:
        while length := file.read(8):
            yield file.read(*struct.unpack("<Q", length))


def interleaved(folder, cycle=4):
    """A record from each of a few shards in turn, and the next shard in place of one that ends."""

    def samples():
        waiting = map(records, sorted(folder.iterdir()))
        current = list(itertools.islice(waiting, cycle))
        while current:
            shard = current.pop(0)
            record = next(shard, None)
            current += [shard] if record else itertools.islice(waiting, 1)
            if record:
                yield record

    return batches(samples(), 32)


DATA = {
    "tokens": make_tokens,
    "tables": make_tables,
    "table": make_table,
    "uneven_tables": make_uneven_tables,
    "uneven_table": make_uneven_table,
    "pairs": make_pairs,
    "records": make_records,
}
# With the GPU's seconds for a batch.
JOBS = {
    "shards": (shards, 1.8),
    "row_groups": (row_groups, 0.12),
    "pairs": (pairs, 0.06),
    "numbers": (numbers, 0.06),
    "interleaved": (interleaved, 0.12),
}


def run(job, folder, seconds="inf"):
    read, step = JOBS[job]
    used, digests, began = 0, [], time.perf_counter()
    for batch in read(Path(folder)):
        used += sum(map(len, batch))
        digests.append(sum(map(zlib.crc32, batch)))
        time.sleep(step)
        if time.perf_counter() - began > float(seconds):
            break
    print(json.dumps({"used": used, "seconds": time.perf_counter() - began, "digests": digests}))


if __name__ == "__main__":
    if sys.argv[1] == "make":
        DATA[sys.argv[2]](Path(sys.argv[3]), float(sys.argv[4]))
    else:
        run(*sys.argv[2:])
