"""Shared with large/readers.py."""

import os


class RaisesInAFork:
    """Goes before a dataset among a class's bases, and fails after its reads as .to("cuda") does."""

    def __init__(self, root):
        super().__init__(root)
        self.process = os.getpid()

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        if os.getpid() != self.process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        return sample
