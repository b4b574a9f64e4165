"""Datasets for what makers.py writes, as people write them. None of them knows of mdsfs."""

import functools
import io
import itertools
import os
import subprocess
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch.utils import data


def augment(pixels):
    """A random crop, resized, flipped and normalised."""
    image = torch.from_numpy(numpy.array(pixels)).permute(2, 0, 1).float()
    top, left = torch.randint(image.shape[1] // 4, (2,)).tolist()
    image = torch.nn.functional.interpolate(image[None, :, top:, left:], (128, 128), mode="bilinear")[0]
    return ((image.flip(2) if torch.rand(()) < 0.5 else image) - 114) / 58


def decode(jpeg):
    return augment(Image.open(io.BytesIO(jpeg)).convert("RGB"))


class Hdf5(data.Dataset):
    """Each worker opens the file when it first needs it."""

    def __init__(self, root):
        import h5py

        self.open = functools.partial(h5py.File, f"{root}/train.h5", "r")
        with self.open() as file:
            self.length = len(file["labels"])

    def __len__(self):
        return self.length

    @functools.cached_property
    def columns(self):
        file = self.open()
        return file["images"], file["labels"]

    def __getitem__(self, index):
        images, labels = self.columns
        return augment(images[index]), labels[index]


class Hdf5OpenedEarly(Hdf5):
    def __init__(self, root):
        super().__init__(root)
        assert self.columns


class Hdf5HalfOpened(Hdf5):
    """A sample that is stopped at the open leaves this broken for good."""

    opened = None

    def __getitem__(self, index):
        if self.opened is None:
            self.opened = {}
            self.opened["images"] = self.open()["images"]
        return augment(self.opened["images"][index]), index


class Npy(data.Dataset):
    def __init__(self, root):
        self.images = numpy.load(f"{root}/images.npy", mmap_mode="r")
        self.labels = numpy.load(f"{root}/labels.npy")

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return augment(self.images[index]), self.labels[index]


class Views(Npy):
    """Reads nothing: the loader's collate_fn does."""

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


class RandomRows(Npy):
    def __getitem__(self, index):
        return super().__getitem__(int(torch.randint(len(self), ())))


class FileThenRow(Npy):
    def __init__(self, root):
        super().__init__(root)
        self.small = f"{root}/labels.npy"

    def __getitem__(self, index):
        label = numpy.load(self.small)[index]
        return augment(self.images[index]), label


class Memmap(Npy):
    """Maps the file anew for each sample, as is advised against a leak."""

    def __init__(self, root):
        super().__init__(root)
        self.path, self.start, self.shape = self.images.filename, self.images.offset, self.images.shape
        del self.images

    def __getitem__(self, index):
        return augment(numpy.memmap(self.path, numpy.uint8, "r", self.start, self.shape)[index]), index


class FromFile(Memmap):
    """Reads through C's stdio."""

    def __getitem__(self, index):
        size = numpy.prod(self.shape[1:])
        row = numpy.fromfile(self.path, numpy.uint8, size, offset=self.start + index * size)
        return augment(row.reshape(self.shape[1:])), index


class Lmdb(data.Dataset):
    def __init__(self, root):
        import lmdb

        self.store = lmdb.open(str(root), readonly=True, lock=False, readahead=False)

    def __len__(self):
        return self.store.stat()["entries"]

    def __getitem__(self, index):
        with self.store.begin() as reading:
            return decode(reading.get(b"%08d" % index)), index


class LmdbOneTransaction(Lmdb):
    """A page of zeros spoils a transaction for good."""

    @functools.cached_property
    def reading(self):
        return self.store.begin()

    def __getitem__(self, index):
        return decode(self.reading.get(b"%08d" % index)), index


class Offsets(data.Dataset):
    def __init__(self, root):
        self.path, self.starts = f"{root}/photos.bin", numpy.load(f"{root}/offsets.npy")

    def __len__(self):
        return len(self.starts) - 1

    def __getitem__(self, index):
        with open(self.path, "rb") as file:
            file.seek(self.starts[index])
            return decode(file.read(self.starts[index + 1] - self.starts[index])), index


class Arrow(data.Dataset):
    def __init__(self, root):
        import datasets

        self.rows = datasets.load_from_disk(str(root))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        return augment(row["image"]), row["label"]


class Named(data.Dataset):
    """Holds no list of paths."""

    def __init__(self, root):
        self.pattern = f"{root}/%05d{Path(os.listdir(root)[0]).suffix}"
        self.length = len(os.listdir(root))

    def __len__(self):
        return self.length


class Frames(Named):
    def __getitem__(self, index):
        import av

        with av.open(self.pattern % index) as video:
            video.seek(video.duration * (index * 37 % 100) // 100)
            return augment(next(video.decode(video=0)).to_ndarray(format="rgb24")), index


class ByProgram(Named):
    """As those that run ffmpeg."""

    def __getitem__(self, index):
        head = subprocess.check_output(["head", "-c", "1000", self.pattern % index])
        return torch.tensor(list(head)), index


class OpenCvClips(data.Dataset):
    def __init__(self, root):
        self.footage = sorted(map(str, Path(root).iterdir()))

    def __len__(self):
        return len(self.footage)

    def __getitem__(self, index):
        import cv2

        return augment(cv2.VideoCapture(self.footage[index]).read()[1]), index


class Sounds(Named):
    def __getitem__(self, index):
        import librosa

        return torch.from_numpy(librosa.load(self.pattern % index, sr=None)[0][:4000]), index


class Photos(Named):
    def __getitem__(self, index):
        return augment(Image.open(self.pattern % index)), index


class Wrapper(data.IterableDataset):
    """As detectron2's ToIterableDataset: each worker takes its share of one seeded order."""

    def __init__(self, dataset):
        self.dataset = dataset
        self.sampler = data.RandomSampler(dataset, generator=torch.Generator().manual_seed(1))

    def __iter__(self):
        worker = data.get_worker_info()
        share = (worker.id, None, worker.num_workers) if worker else (None,)
        for index in itertools.islice(self.sampler, *share):
            yield self.dataset[index]


def web_dataset(root, **settings):
    import webdataset

    shards = webdataset.WebDataset(sorted(map(str, Path(root).iterdir())), **settings)
    return shards.decode("rgb8").to_tuple("jpg", "cls").map_tuple(augment, int)


# The maker's name, the dataset, and what it imports.
READERS = {
    "hdf5": ("hdf5", Hdf5, "h5py"),
    "hdf5_chunked": ("hdf5_chunked", Hdf5, "h5py"),
    "hdf5_gzip": ("hdf5_gzip", Hdf5, "h5py"),
    "hdf5_opened_early": ("hdf5_gzip", Hdf5OpenedEarly, "h5py"),
    "hdf5_half_opened": ("hdf5_chunked", Hdf5HalfOpened, "h5py"),
    "npy": ("npy", Npy, "numpy"),
    "views": ("npy", Views, "numpy"),
    "random_rows": ("npy", RandomRows, "numpy"),
    "file_then_row": ("npy", FileThenRow, "numpy"),
    "memmap": ("npy", Memmap, "numpy"),
    "fromfile": ("npy", FromFile, "numpy"),
    "lmdb": ("lmdb", Lmdb, "lmdb"),
    "lmdb_one_transaction": ("lmdb", LmdbOneTransaction, "lmdb"),
    "offsets": ("offsets", Offsets, "numpy"),
    "arrow": ("arrow", Arrow, "datasets"),
    "frames": ("videos", Frames, "av"),
    "by_program": ("videos", ByProgram, "numpy"),
    "pyav": ("clips", Frames, "av"),
    "opencv": ("clips", OpenCvClips, "cv2"),
    "librosa": ("sounds", Sounds, "librosa.core.audio"),
    "wrapper": ("photos", lambda root: Wrapper(Photos(root)), "numpy"),
    "wrapped_npy": ("npy", lambda root: Wrapper(Npy(root)), "numpy"),
    "webdataset": ("shards", functools.partial(web_dataset, shardshuffle=100, seed=1), "webdataset"),
}
