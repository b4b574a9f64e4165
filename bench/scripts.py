"""Training scripts that are no PyTorch dataset whose reads follow from its index. They know nothing of mdsfs.

scripts.py make KIND FOLDER COUNT
scripts.py run JOB FOLDER STEP STEPS [SECONDS [PATIENCE]]    a sleep of STEP is the GPU; prints its times and digests
"""

import importlib
import itertools
import json
import os
import random
import signal
import sys
import time
import wave
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy

BATCH = 16
PHOTO_BYTES = 110_000
JOBS = {}
LOADED = itertools.count()  # files, by this process


def job(kind, *imports):
    """`kind` makes its data. What it imports is no part of its time."""

    def register(function):
        JOBS[function.__name__] = function, kind, imports
        return function

    return register


def linked(first, names):
    """Many files in the space of one, which no client can tell."""
    for name in names:
        name.parent.mkdir(parents=True, exist_ok=True)
        os.link(first, name)
    first.unlink()


def photos(root, count, size=PHOTO_BYTES):
    """Each with a label file."""
    noise = random.Random(0)
    for folder in "images", "labels":
        (root / folder).mkdir(parents=True)
    for number in range(count):
        (root / f"images/{number}.jpg").write_bytes(noise.randbytes(size))
        (root / f"labels/{number}.txt").write_text(f"{number % 7}\n")


def shards(root, count, size=32 << 20):
    (root / "first").write_bytes(random.Random(0).randbytes(size))
    linked(root / "first", (root / f"{number:03}.bin" for number in range(count)))


def tables(root, count):
    """Of eight row groups."""
    import pyarrow.parquet

    noise = random.Random(0)
    table = pyarrow.table({"image": [noise.randbytes(PHOTO_BYTES) for _ in range(8 * BATCH)]})
    pyarrow.parquet.write_table(table, root / "first", row_group_size=BATCH, compression="none")
    linked(root / "first", (root / f"{number:03}.parquet" for number in range(count)))


def sounds(root, count):
    with wave.open(str(root / "first"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(random.Random(0).randbytes(8 << 20))
    linked(root / "first", (root / f"{number:03}.wav" for number in range(count)))


def digest(path):
    next(LOADED)
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


def listed(folder):
    return sorted(entry.path for entry in os.scandir(folder))


def mixed(items, seed=0):
    return random.Random(seed).sample(items, len(items))


def batched(samples):
    samples = iter(samples)
    return iter(lambda: list(itertools.islice(samples, BATCH)), [])


def loader(dataset, **options):
    import torch

    torch.manual_seed(0)
    shuffle = hasattr(dataset, "__len__")
    return torch.utils.data.DataLoader(
        dataset, BATCH, shuffle, **{"num_workers": 2, "collate_fn": list, **options}
    )


@job(photos)
def plain_loop(root):
    return batched(map(digest, mixed(listed(root / "images"))))


@job(photos)
def epochs(root):
    """Of a part of the data."""
    paths = listed(root / "images")
    part = paths[: len(paths) // 8]
    return batched(digest(path) for epoch in itertools.count() for path in mixed(part, epoch))


@job(photos)
def thread_pool(root):
    names = os.listdir(root / "images")
    names.sort()
    order = numpy.random.default_rng(0).permutation(len(names))
    with ThreadPoolExecutor(4) as pool:
        for indices in numpy.array_split(order, len(order) // BATCH):
            yield list(pool.map(lambda index: digest(root / "images" / names[index]), indices))


@job(photos)
def process_pool(root):
    with ProcessPoolExecutor(2) as pool:
        pool.submit(int).result()  # the workers start before there is an order
        for paths in batched(mixed(listed(root / "images"))):
            yield list(pool.map(digest, paths))


@job(photos, "pandas")
def data_frame(root):
    import pandas

    frame = pandas.DataFrame({"id": range(len(os.listdir(root / "images"))), "split": "images"})
    rows = frame.sample(frac=1, random_state=0)
    return batched(digest(f"{root}/{row.split}/{row.id}.jpg") for row in rows.itertuples())


@job(photos, "torch")
def iterable(root):
    import torch

    class Photos(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            return map(digest, mixed(listed(root / "images"))[worker.id :: worker.num_workers])

    return loader(Photos())


@job(photos, "torch")
def scan(root):
    class Checked:
        def __init__(self):
            numbers = mixed(range(len(os.listdir(root / "images"))))[: len(os.listdir(root / "images")) // 4]
            manifest = [
                {"image": f"images/{number}.jpg", "label": f"labels/{number}.txt"} for number in numbers
            ]
            self.rows = [row for row in manifest if digest(root / row["image"]) + digest(root / row["label"])]

        def __len__(self):
            return 4 * len(self.rows)

        def __getitem__(self, index):
            return digest(root / self.rows[index // 4]["image"])

    return loader(Checked())


@job(photos)
def manifest(root):
    """A scan alone, whose one batch is all of it."""
    rows = [{"image": name, "label": 0} for name in mixed(sorted(os.listdir(root / "images")))]
    yield [digest(root / "images" / row["image"]) for row in rows]


@job(photos)
def two_folders(root):
    """With no list at all."""
    numbers = range(len(os.listdir(root / "images")))
    return batched(digest(root / f"images/{n}.jpg") + digest(root / f"labels/{n}.txt") for n in numbers)


@job(photos)
def random_choice(root, count=0):
    paths, draw = listed(root / "images"), random.Random(0)
    paths *= max(count // len(paths), 1)
    return batched(digest(draw.choice(paths)) for _ in paths)


@job(photos)
def ten_million(root):
    return random_choice(root, 10_000_000)


@job(photos, "torch")
def triplets(root):
    class Triplets:
        paths = listed(root / "images")

        def __len__(self):
            return len(self.paths)

        def __getitem__(self, index):
            return sum(map(digest, [self.paths[index], *random.choices(self.paths, k=2)]))

    return loader(Triplets())


@job(sounds, "torch")
def crops(root):
    class Crops:
        paths = listed(root)

        def __len__(self):
            return 32 * len(self.paths)

        def __getitem__(self, index):
            with wave.open(self.paths[index % len(self.paths)]) as sound:
                sound.setpos(random.randrange(sound.getnframes() - 32000))
                return zlib.crc32(sound.readframes(32000))

    return loader(Crops())


@job(tables, "torch", "datasets")
def hub_stream(root):
    import datasets

    rows = datasets.load_dataset("parquet", data_files=mixed(listed(root)), split="train", streaming=True)
    return batched(zlib.crc32(row["image"]) for row in rows)


@job(tables, "torch", "datasets")
def hub_shuffled(root):
    """It reads ten shards side by side."""
    import datasets

    rows = datasets.load_dataset("parquet", data_files=listed(root), split="train", streaming=True)
    return batched(zlib.crc32(row["image"]) for row in rows.shuffle(seed=0, buffer_size=64))


@job(tables, "pyarrow.parquet")
def row_groups(root):
    """As the second of four ranks."""
    import pyarrow.parquet

    for path in listed(root):
        table = pyarrow.parquet.ParquetFile(path)
        for group in range(1, table.num_row_groups, 4):
            yield [zlib.crc32(image) for image in table.read_row_group(group)["image"].to_pylist()]


@job(shards)
def whole_shards(root):
    for path in mixed(listed(root)):
        yield [digest(path)]


@job(shards)
def token_windows(root):
    """As nanoGPT draws them."""
    draw, files = random.Random(0), [numpy.memmap(path, numpy.uint16, "r") for path in listed(root)]
    while True:
        windows = ((tokens, draw.randrange(len(tokens) - 1024)) for tokens in draw.choices(files, k=4))
        yield [zlib.crc32(tokens[start : start + 1024].tobytes()) for tokens, start in windows]


class OutOfPatience(KeyboardInterrupt):
    """Which the libraries let through, and end their workers for."""


def lose_patience(*_):
    raise OutOfPatience


def run(name, root, step, steps, seconds=0, patience=0):
    """It stops at the first batch after `seconds`; or after `patience`, if there has been none by then."""
    function, _, imports = JOBS[name]
    for module in imports:
        importlib.import_module(module)
    waits, digests = [], []
    signal.signal(signal.SIGALRM, lose_patience)
    signal.setitimer(signal.ITIMER_REAL, patience)
    began = asked = time.perf_counter()
    try:
        for batch in itertools.islice(function(root), int(steps)):
            signal.alarm(0)
            waits.append(time.perf_counter() - asked)
            digests.append(sum(batch))
            time.sleep(step)
            asked = time.perf_counter()
            if 0 < seconds < asked - began:
                break
    except OutOfPatience:
        asked = time.perf_counter()
    return {"seconds": asked - began, "waits": waits, "digests": digests, "loaded": next(LOADED)}


if __name__ == "__main__":
    verb, name, folder, *numbers = sys.argv[1:]
    if verb == "make":
        globals()[name](Path(folder), *map(int, numbers))
    else:
        print(json.dumps(run(name, Path(folder), *map(float, numbers))))
