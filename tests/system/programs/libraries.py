"""Checks FOLDER against REFERENCE through PIL, NumPy, torchvision.io, and forked and spawned workers."""

import sys

import numpy
import torch
from PIL import Image


class Pixels(torch.utils.data.Dataset):
    """Spares a spawned worker from importing torchvision."""

    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        return numpy.array(Image.open(self.paths[number]))


def read(root, start_method=None):
    import torchvision

    paths = [path for path, _ in torchvision.datasets.ImageFolder(f"{root}/images").samples]
    workers = 1 if start_method else 0
    arrays = [
        *torch.utils.data.DataLoader(
            Pixels(paths), 4, num_workers=workers, multiprocessing_context=start_method
        ),
        *map(torchvision.io.read_file, paths),
        numpy.load(f"{root}/array.npy", mmap_mode="r"),
        numpy.fromfile(f"{root}/array.npy", "uint8"),
    ]
    return len(paths), [numpy.asarray(each).tobytes() for each in arrays]


if __name__ == "__main__":
    folder, reference = sys.argv[1:]
    torch.set_num_threads(1)
    expected = read(reference)
    assert read(folder, "fork") == expected
    assert read(folder, "spawn") == expected
    print(expected[0])
