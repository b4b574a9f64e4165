"""The demo's training script. It knows nothing of where its data is, and prints one line of JSON.

DATA holds either class folders of photos, or images.npy and labels.npy.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms

BATCH_SIZE, CLASSES = 16, 20


class Rows(Dataset):
    def __init__(self, folder):
        self.images = numpy.load(folder / "images.npy", mmap_mode="r")
        self.labels = numpy.load(folder / "labels.npy")

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return torch.from_numpy(self.images[index].copy()) / 255, self.labels[index]


def open_dataset(folder):
    if (folder / "images.npy").exists():
        return Rows(folder)
    augment = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    return datasets.ImageFolder(folder, transforms.Compose(augment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--gpu", type=float, help="sleep as if a GPU took this many images a second")
    parser.add_argument("--seconds", type=float, default=math.inf, help="end the epoch after this long")
    parser.add_argument("--samples", type=int, default=math.inf, help="or after this many")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(open_dataset(arguments.data), BATCH_SIZE, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    samples, total_loss, began = 0, 0, time.perf_counter()
    for images, labels in loader:
        step_began = time.perf_counter()
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        samples += len(labels)
        total_loss += loss.item() * len(labels)
        if arguments.gpu:
            time.sleep(max(0, step_began + len(labels) / arguments.gpu - time.perf_counter()))
        seconds = time.perf_counter() - began
        if seconds > arguments.seconds or samples >= arguments.samples:
            break
    print(json.dumps({"samples": samples, "rate": samples / seconds, "loss": total_loss / samples}))


if __name__ == "__main__":
    main()
