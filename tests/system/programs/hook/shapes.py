"""Samplers and datasets shaped like the ones that people use. None of them knows of mdsfs."""

import csv
import json
import multiprocessing
import os
import random
import subprocess
import threading
import weakref
from pathlib import Path

import numpy
import torch
from forking import RaisesInAFork
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, Sampler
from torchvision.datasets import ImageFolder, VOCSegmentation
from torchvision.io import read_image


def pixels(image):
    """With an augmentation's draw on the global generator."""
    return torch.from_numpy(numpy.array(image.convert("RGB"))).float().mean((0, 1)) + torch.rand(3)


def folder(root):
    return ImageFolder(f"{root}/photos", pixels)


class Counted(Sampler):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count


class RepeatedAugmentation(Counted):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = torch.randperm(self.count, generator=torch.Generator().manual_seed(self.epoch))
        return iter(order.repeat_interleave(3)[: self.count].tolist())


class PythonShuffle(Counted):
    """Draws for each item, from a generator that the model leaves alone, and yields NumPy's integers."""

    def __iter__(self):
        left = list(numpy.arange(self.count))
        while left:
            yield left.pop(random.randrange(len(left)))


class DrawsPerItem(Counted):
    """From the generator that the model uses, so nobody can know its order."""

    def __iter__(self):
        for _ in range(self.count):
            yield int(torch.randint(self.count, ()))


class KeepsPosition(Counted):
    """In an attribute, in a shared tensor, in a locked shared counter, and in a file."""

    def __init__(self, count, log):
        super().__init__(count)
        self.position, self.tensor = 0, torch.zeros(1).share_memory_()
        self.shared, self.log = multiprocessing.Value("i"), open(log, "w", buffering=1)

    def __iter__(self):
        for _ in range(self.count):
            self.position += 1
            self.tensor += 1
            with self.shared.get_lock():
                self.shared.value += 1
            print(self.position, file=self.log)
            yield self.position * 7 % self.count

    def state(self):
        return [self.position, self.tensor.item(), self.shared.value, Path(self.log.name).read_text()]


class SharesALock(Counted):
    """Another thread holds it for the first half of the epoch."""

    def __iter__(self):
        lock, held, wanted = multiprocessing.Lock(), threading.Event(), threading.Event()

        def hold():
            with lock:
                held.set()
                wanted.wait()

        order = torch.randperm(self.count).tolist()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        yield from order[: self.count // 2]
        wanted.set()
        with lock:
            yield from order[self.count // 2 :]


class WritesLargeSharedMemory(Counted):
    def __init__(self, count):
        super().__init__(count)
        self.seen = torch.zeros(40 << 20, dtype=torch.uint8).share_memory_()

    def __iter__(self):
        for index in range(self.count):
            self.seen[index] += 1
            yield index

    def state(self):
        return self.seen[: self.count].tolist()


class CallsCollective(Counted):
    def __init__(self, count, every):
        super().__init__(count)
        self.every = every

    def __iter__(self):
        for start in range(0, self.count, self.every):
            order = torch.randperm(self.every)
            torch.distributed.broadcast(order, 0)
            yield from (start + order).tolist()


class Buckets(Counted):
    """A batch sampler whose batches differ in size, and are all one list."""

    def __iter__(self):
        batch = []
        for indices in torch.randperm(self.count).tensor_split(self.count // 7):
            batch[:] = indices.tolist()
            yield batch


class Repeat:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class EndlessLoader(DataLoader):
    """One iterator for all epochs, as timm and ultralytics have."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        object.__setattr__(self, "batch_sampler", Repeat(self.batch_sampler))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)


class Reader:
    def __init__(self, root):
        self.samples = folder(root).samples

    def __getitem__(self, index):
        path, label = self.samples[index]
        return open(path, "rb"), label


class Timm(Dataset):
    """Its paths are in a member, and it answers an error by trying the next sample."""

    def __init__(self, root):
        self.reader = Reader(root)

    def __len__(self):
        return len(self.reader.samples)

    def __getitem__(self, index):
        try:
            file, label = self.reader[index]
        except Exception:
            return self[(index + 1) % len(self)]
        with file:
            return pixels(Image.open(file)), label


class Ultralytics(Dataset):
    """Has a list of paths, and opens them from C."""

    def __init__(self, root):
        self.im_files = sorted(map(str, Path(root, "images").iterdir()))
        self.npy_files = [Path(path).with_suffix(".npy") for path in self.im_files]

    def __len__(self):
        return len(self.im_files)

    def __getitem__(self, index):
        return torch.from_file(self.im_files[index], False, 60, dtype=torch.uint8)[-3:].float(), index


class Coco(Dataset):
    def __init__(self, root):
        self.root = root
        self.images = {image["id"]: image for image in json.loads(Path(root, "coco.json").read_text())}
        self.ids = sorted(self.images)

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        return pixels(Image.open(os.path.join(self.root, self.images[self.ids[index]]["file_name"]))), index


def voc(root):
    return VOCSegmentation(root, transform=pixels, target_transform=pixels)


class Csv(Dataset):
    def __init__(self, root):
        self.root = Path(root)
        with open(self.root / "rows.csv", newline="") as file:
            self.rows = list(csv.DictReader(file))

    def __len__(self):
        return len(self.rows)

    def image(self, index):
        return self.root / "images" / f"{self.rows[index]['name']}.png"

    def __getitem__(self, index):
        return pixels(Image.open(self.image(index))), index


class CsvReadImage(Csv):
    """PyTorch's tutorial."""

    def __getitem__(self, index):
        return read_image(str(self.image(index))).float().mean((1, 2)), index


class CsvFromC(Csv):
    def __getitem__(self, index):
        return torch.from_file(str(self.image(index)), False, 60, dtype=torch.uint8)[-3:].float(), index


class CsvCommand(Csv):
    """Has another program read the file, as Whisper has ffmpeg."""

    def __getitem__(self, index):
        end = subprocess.run(["tail", "-c3", self.image(index)], capture_output=True, check=True).stdout
        return torch.tensor(list(end)).float(), index


class LazyAnnotations(Csv):
    annotations = None

    def __getitem__(self, index):
        self.annotations = self.annotations or json.loads((self.root / "coco.json").read_text())
        return super().__getitem__(index)[0], self.annotations[index]["id"]


class CsvWithMask(Csv):
    """The mask's name is in the row, and has nothing in common with the image's."""

    def __getitem__(self, index):
        return super().__getitem__(index)[0], pixels(
            Image.open(self.root / "masks" / self.rows[index]["mask"])
        )


class WithLabels(Ultralytics):
    """The label's path is made from the image's, and some images have none."""

    def __getitem__(self, index):
        path = self.im_files[index]
        image, label = (
            pixels(Image.open(path)),
            Path(path.replace("/images/", "/labels/")[:-4] + "_boxes.txt"),
        )
        return image, int(label.read_text()) if label.exists() else -1


class WritesFiles(Csv):
    """Logs each sample before reading it, and saves it afterwards."""

    def __init__(self, root, scratch):
        super().__init__(root)
        self.scratch = Path(scratch)

    def __getitem__(self, index):
        os.makedirs(self.scratch, exist_ok=True)
        with open(self.scratch / "log", "a") as log:
            print(index, file=log)
        sample = super().__getitem__(index)
        saved = self.scratch / f"{len(os.listdir(self.scratch))}.npy"
        numpy.save(saved, sample[0].numpy())
        saved.rename(saved.with_suffix(".done"))
        return sample

    def state(self):
        return {path.name: path.read_bytes().hex() for path in sorted(self.scratch.iterdir())}


class Numbered(Dataset):
    def __init__(self, root):
        self.root, self.length = root, len(os.listdir(f"{root}/images"))

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return pixels(Image.open(f"{self.root}/images/im{index:04}.png")), index


class NamesNoPath(Numbered):
    """Nothing that it holds looks like a path."""

    root = property(lambda self: bytes.fromhex(self.secret).decode())

    def __init__(self, root):
        self.secret, self.length = root.encode().hex(), len(Numbered(root))


class Sidecars(Numbered):
    """One file says which other to open."""

    def __getitem__(self, index):
        name = Path(f"{self.root}/sidecars/{index}.txt").read_text()
        return pixels(Image.open(f"{self.root}/masks/{name}")), index


class Clips(Csv):
    """Each has a folder, with its own number of frames."""

    taken = slice(None)

    def __getitem__(self, index):
        frames = sorted((self.root / "clips" / self.rows[index]["mask"]).iterdir())[self.taken]
        return sum(pixels(Image.open(frame)) for frame in frames), index


class SomeFrames(Clips):
    """No rule names these."""

    taken = slice(None, None, 2)


class Paths(Csv):
    """Leaves the reading to collate_fn."""

    def __getitem__(self, index):
        return self.image(index)

    def load_all(self, paths):
        return [torch.stack([pixels(Image.open(path)) for path in paths])]


class ToCuda(RaisesInAFork, Csv):
    pass


class ChangesItsWays(CsvWithMask):
    """Only its later samples have a mask."""

    def __getitem__(self, index):
        return (super().__getitem__(index) if index >= 40 else Csv.__getitem__(self, index))[0], index


class RandomPartner(Csv):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + super().__getitem__(random.randrange(len(self)))[0], index


class WithEffects(Csv):
    def __init__(self, root, effects):
        super().__init__(root)
        self.effects, self.state = effects, effects.state

    def __getitem__(self, index):
        ticket = self.effects.cause(index)
        return super().__getitem__(index)[0], ticket


class SamplerWithEffects(Counted):
    def __init__(self, count, effects):
        super().__init__(count)
        self.effects = effects

    def __iter__(self):
        for index in torch.randperm(self.count).tolist():
            self.effects.cause(index)
            yield index


class Wrapper(IterableDataset):
    """A dataset and its sampler, as detectron2 joins them."""

    def __init__(self, root):
        self.dataset = folder(root)
        self.sampler = RandomSampler(self.dataset)

    def __iter__(self):
        for index in self.sampler:
            yield self.dataset[index]


class HoldsOddThings(IterableDataset):
    """Around a dataset in memory. One thing raises when it is asked its class, and one is too deep for a path."""

    def __init__(self, dataset):
        self.gone = weakref.proxy(set())
        self.dataset, dataset.text = dataset, "a/" * 512

    def __iter__(self):
        return iter(self.dataset)


class Stream(IterableDataset):
    def __init__(self, root):
        self.paths = sorted(Path(root, "images").iterdir())

    def __iter__(self):
        return ((pixels(Image.open(path)), 0) for path in self.paths)
