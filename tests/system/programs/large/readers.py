"""Datasets for what makers.py writes, as people write them. None of them knows of mdsfs.

One's `loading` holds the settings that its DataLoader needs.
"""

import contextlib
import functools
import io
import itertools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch.utils import data

sys.path.append(str(Path(__file__).parents[1] / "hook"))

from forking import RaisesInAFork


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


class OwnGenerator(Npy):
    """Draws its row from a generator that a transform holds, as MONAI's do."""

    class Pick:
        R = numpy.random.RandomState(0)

        def __call__(self, rows):
            return rows[self.R.randint(len(rows))]

    def __init__(self, root):
        super().__init__(root)
        self.transforms = self.Pick(), augment

    def __getitem__(self, index):
        return functools.reduce(lambda value, step: step(value), self.transforms, self.images), index


class InWorkerInit(Npy):
    def __init__(self, root):
        self.labels = numpy.load(f"{root}/labels.npy")
        self.loading = {"worker_init_fn": lambda _: Npy.__init__(data.get_worker_info().dataset, root)}


class WholeBatches(Npy):
    __getitem__ = None

    def __getitems__(self, indices):
        return list(zip(map(augment, self.images[indices]), self.labels[indices]))


class ToCuda(RaisesInAFork, Npy):
    loading = {"num_workers": 0}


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
    def frame(self, number, percent):
        import av

        with av.open(self.pattern % number) as video:
            video.seek(video.duration * percent // 100)
            return augment(next(video.decode(video=0)).to_ndarray(format="rgb24"))

    def __getitem__(self, index):
        return self.frame(index, index * 37 % 100), index


class RandomClips(Frames):
    def __init__(self, root):
        super().__init__(root)
        self.videos, self.length = self.length, 4 * self.length

    def __getitem__(self, index):
        return self.frame(index % self.videos, random.randrange(100)), index


class Robot(data.Dataset):
    """As LeRobot's: a table of frames, long videos for each camera, and a thread for each, which opens its video."""

    def __init__(self, root):
        import pyarrow.parquet

        self.cameras = sorted(Path(root, "videos").iterdir())
        self.rows = pyarrow.parquet.read_table(f"{root}/data/chunk-000/file-000.parquet").to_pylist()

    def __len__(self):
        return len(self.rows)

    def open(self, path):
        import av

        return av.open(path)

    def frame(self, row, camera):
        with self.open(f"{camera}/chunk-000/file-{row['file_index']:03}.mp4") as video:
            stream = video.streams.video[0]
            video.seek(int(row["timestamp"] / stream.time_base), stream=stream)
            frames = (frame for frame in video.decode(stream) if frame.time >= row["timestamp"] - 1e-4)
            return next(frames).to_ndarray(format="rgb24")

    def __getitem__(self, index):
        with ThreadPoolExecutor(len(self.cameras)) as pool:
            frames = list(pool.map(functools.partial(self.frame, self.rows[index]), self.cameras))
        return torch.cat([augment(frame) for frame in frames]), index


class RobotKeepingDecoders(Robot):
    """As with torchcodec: a decoder for each video stays open, and reads through a Python file."""

    def __init__(self, root):
        super().__init__(root)
        self.videos = {}

    def open(self, path):
        if path not in self.videos:
            self.videos[path] = super().open(open(path, "rb"))
        return contextlib.nullcontext(self.videos[path])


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


class InCollate(Named):
    def __init__(self, root):
        super().__init__(root)
        self.loading = {
            "collate_fn": lambda paths: data.default_collate([(augment(Image.open(p)), 0) for p in paths])
        }

    def __getitem__(self, index):
        return self.pattern % index


class Triplets(Photos):
    loading = {"batch_size": 6}

    def __getitem__(self, index):
        three = index, *random.sample(range(len(self)), 2)
        return torch.cat([Photos.__getitem__(self, each)[0] for each in three]), index


class FrameFolders(data.Dataset):
    loading = {"batch_size": 2}

    def __init__(self, root):
        self.folders = sorted(Path(root).iterdir())

    def __len__(self):
        return len(self.folders)

    def __getitem__(self, index):
        frames = [numpy.array(Image.open(path)) for path in sorted(self.folders[index].iterdir())]
        return sum(map(augment, frames)), index


class Zarr(data.Dataset):
    """Two hours of four fields, each in a file of its own."""

    loading = {"batch_size": 2}

    def __init__(self, root):
        import xarray

        self.fields = xarray.open_zarr(f"{root}/weather.zarr", chunks=None, consolidated=False)

    def __len__(self):
        return self.fields.sizes["time"] // 2

    def __getitem__(self, index):
        return self.fields.isel(time=slice(2 * index, 2 * index + 2)).to_array().values, index


class RandomCrops(Named):
    """Three seconds from anywhere in a long recording."""

    def __init__(self, root):
        super().__init__(root)
        self.recordings, self.length = self.length, 30 * self.length

    def __getitem__(self, index):
        import soundfile

        with soundfile.SoundFile(self.pattern % (index % self.recordings)) as sound:
            sound.seek(random.randrange(sound.frames - 48000))
            return sound.read(48000, dtype="float32"), index


class RandomPatches(Named):
    loading = {"batch_size": 2}

    def __init__(self, root):
        super().__init__(root)
        self.volumes, self.length = self.length, 8 * self.length

    def __getitem__(self, index):
        volume = numpy.load(self.pattern % (index % self.volumes), mmap_mode="r")
        z, y, x = (numpy.random.randint(side - 48) for side in volume.shape)
        return numpy.array(volume[z : z + 48, y : y + 48, x : x + 48]), index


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
    "own_generator": ("npy", OwnGenerator, "numpy"),
    "in_worker_init": ("npy", InWorkerInit, "numpy"),
    "whole_batches": ("npy", WholeBatches, "numpy"),
    "to_cuda": ("npy", ToCuda, "numpy"),
    "in_collate": ("photos", InCollate, "numpy"),
    "triplets": ("photos", Triplets, "numpy"),
    "frame_folders": ("frame_folders", FrameFolders, "numpy"),
    "zarr": ("weather", Zarr, "xarray.backends.zarr"),
    "wav_crops": ("wav", RandomCrops, "soundfile"),
    "flac_crops": ("flac", RandomCrops, "soundfile"),
    "patches": ("volumes", RandomPatches, "numpy"),
    "random_clips": ("videos", RandomClips, "av"),
    "robot": ("robot", Robot, "av"),
    "robot_decoders": ("robot", RobotKeepingDecoders, "av"),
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
