"""large_formats.py make FOLDER, or read FOLDER...: large files as real libraries write and read them.

Reading prints a line for each folder, with a digest of all that each library got.
"""

import hashlib
import json
import sys
from pathlib import Path

import av
import h5py
import lmdb
import numpy
import pyarrow
import pyarrow.parquet
import torch

ROWS, WIDTH = 300, 20_000
ORDER = numpy.random.default_rng(1).permutation(ROWS).tolist()


def make(folder):
    rows = numpy.random.default_rng(0).integers(0, 256, (ROWS, WIDTH), dtype=numpy.uint8)
    for name in "rows", "private", "workers":
        numpy.save(folder / f"{name}.npy", rows)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["plain"] = rows
        file.create_dataset("compressed", data=rows, chunks=(4, WIDTH), compression="lzf")
    with lmdb.open(str(folder / "rows.lmdb"), map_size=1 << 26) as env, env.begin(write=True) as txn:
        for number, row in enumerate(rows):
            txn.put(b"%d" % number, row.tobytes())
    table = pyarrow.table({"row": [row.tobytes() for row in rows]})
    pyarrow.parquet.write_table(table, folder / "table.pq", row_group_size=50)
    with pyarrow.ipc.new_file(folder / "table.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=50)
    with av.open(folder / "clip.avi", "w") as video:
        stream = video.add_stream("ffvhuff", rate=10, width=200, height=100, pix_fmt="rgb24")
        for pixels in rows.reshape(-1, 100, 200, 3):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())


def h5(folder):
    with h5py.File(folder / "rows.h5") as file:
        yield from (file[name][number] for number in ORDER for name in file)


def memmap(folder):
    rows, private = numpy.load(folder / "rows.npy", "r"), numpy.load(folder / "private.npy", "c")
    for number in ORDER:
        private[number, :100] += 1
        yield rows[number]
    yield private
    yield numpy.load(folder / "rows.npy")


def lmdb_values(folder):
    with lmdb.open(str(folder / "rows.lmdb"), readonly=True, lock=False) as env, env.begin() as txn:
        yield from (txn.get(b"%d" % number) for number in ORDER)


def arrow(folder):
    column = pyarrow.ipc.open_file(pyarrow.memory_map(str(folder / "table.arrow"))).read_all()["row"]
    yield from (column[number].as_py() for number in ORDER)
    yield from pyarrow.parquet.read_table(folder / "table.pq")["row"].to_pylist()


def video(folder):
    with av.open(folder / "clip.avi") as clip:
        for second in 7, 2, 0:
            clip.seek(second * av.time_base)
            yield from (frame.to_ndarray(format="rgb24").tobytes() for frame in clip.decode(video=0))


def workers(folder):
    """They inherit the mapping, and install handlers for SIGBUS and SIGSEGV."""
    rows = numpy.load(folder / "workers.npy", "r")
    yield from torch.utils.data.DataLoader(rows, 10, sampler=ORDER, num_workers=2, collate_fn=b"".join)


def digest(parts):
    content = b"".join(parts)
    assert len(content) >= ROWS * WIDTH
    return hashlib.sha256(content).hexdigest()


if sys.argv[1] == "make":
    make(Path(sys.argv[2]))
else:
    for folder in sys.argv[2:]:
        readers = h5, memmap, lmdb_values, arrow, video, workers
        print(json.dumps({read.__name__: digest(read(Path(folder))) for read in readers}))
