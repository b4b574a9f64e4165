"""To be run with --seed-samples. Fails unless each sample draws afresh, and a run can be repeated."""

import copy
import os
import random
import sys

import numpy
import torch
from torch.utils import data

SHARED, TORCHS = numpy.random.default_rng(), torch.Generator()


class Transform:
    R = numpy.random.RandomState()


class Draws(data.Dataset):
    def __init__(self):
        self.transforms = [Transform()]
        self.generators = {"python": random.Random()}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        torchs = [torch.rand((), generator=each, dtype=float).item() for each in (None, TORCHS)]
        others = random, numpy.random, SHARED, self.transforms[0].R, self.generators["python"]
        return torch.tensor(torchs + [each.random() for each in others], dtype=float)


class InBatches(Draws):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Sorts(InBatches):
    def __getitems__(self, indices):
        indices.sort(reverse=True)
        assert copy.copy(indices) == indices
        return super().__getitems__(indices)


class MakesSamplers:
    made = 0

    @property
    def sampler(self):
        self.made += 1
        return [self.made]

    def __iter__(self):
        return iter(self.sampler)


def epochs(dataset=None, seed=0, rank=0, batch_size=2, **settings):
    """All draws of two epochs in which each index comes twice."""
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    generator = torch.Generator().manual_seed(seed)
    loader = data.DataLoader(
        dataset or Draws(), batch_size, sampler=[0, 1] * 2, generator=generator, **settings
    )
    return [number for _ in range(2) for batch in loader for number in batch.ravel().tolist()]


def models_state():
    return random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def main():
    before = models_state()
    draws = epochs()
    assert models_state() == before, "the model's own draws would change"
    assert draws == epochs() == epochs(num_workers=2) == epochs(num_workers=1)
    assert epochs(InBatches()) == draws and epochs(data.Subset(Draws(), [1, 0])) == epochs(
        data.Subset(Draws(), [0, 1])
    )
    assert epochs(Sorts()) == draws
    assert list(data.DataLoader(range(9), None, sampler=MakesSamplers())) == [1]
    persistent = epochs(num_workers=2, persistent_workers=True)
    assert persistent[:28] == draws[:28]
    everything = draws + persistent[28:] + epochs(rank=1) + epochs(seed=1) + epochs(seed=2, batch_size=None)
    assert len(set(everything)) == len(everything) == 4 * 56 + 28
    # As after mdsfs.install(seed_samples=True), this worker starts with no hook.
    sys.path.append(os.path.dirname(os.environ.pop("PYTHONPATH").split(":")[0]))
    del os.environ["MDSFS_SEED_SAMPLES"]
    assert epochs(num_workers=1, persistent_workers=True, multiprocessing_context="spawn") == persistent


if __name__ == "__main__":
    main()
