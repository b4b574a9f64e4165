"""Feeds raw files to a dummy accelerator, as MLPerf Storage does, and prints its utilisation as JSON."""

import json
import sys
import time

import mdsfs
from step_times import PUBLISHED, DummyModel
from torch.utils.data import DataLoader


def read(path):
    with open(path, "rb") as file:
        return len(file.read())


def main(folder):
    dataset, model = mdsfs.ImageFolder(folder, loader=read), DummyModel(PUBLISHED)
    loader = DataLoader(dataset, PUBLISHED["batch_size"], sampler=mdsfs.Sampler(dataset), num_workers=2)
    began, computing, samples, first_batch = time.perf_counter(), 0, 0, None
    for sizes, _ in loader:
        got = time.perf_counter()
        first_batch = first_batch or got
        model(sizes)
        ended = time.perf_counter()
        computing += ended - got
        samples += len(sizes)
    # Utilisation leaves out the wait for the first batch, as MLPerf's does. The rate doesn't.
    print(json.dumps({"utilisation": computing / (ended - first_batch), "rate": samples / (ended - began)}))


if __name__ == "__main__":
    main(sys.argv[1])
