"""One epoch of a stock ImageFolder from each folder in argv[1], whose name ends in its order.

Prints {name: seconds}, with the time to list the folder included.
"""

import json
import os
import sys
import time

from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


def epoch_seconds(folder):
    began = time.perf_counter()
    dataset = ImageFolder(folder)
    assert sum(DataLoader(dataset, 64, shuffle=folder.endswith("random"), collate_fn=len)) == len(dataset)
    return time.perf_counter() - began


if __name__ == "__main__":
    Image.preinit()  # or the first epoch would pay for it
    print(json.dumps({each.name: epoch_seconds(each.path) for each in os.scandir(sys.argv[1])}))
