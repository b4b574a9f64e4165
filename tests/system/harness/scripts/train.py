"""Loads an ImageFolder as a training script would, and prints a digest of each epoch's batches.

Under torchrun the ranks keep in step over gloo, and only rank 0 pauses.
"""

import argparse
import hashlib
import json
import os

import torch
import torch.distributed as dist
from pause import add_pause_options, pause_if_asked
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, transforms


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shuffle", action="store_true", help="shuffle=True in place of DistributedSampler")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rank", type=int, default=int(os.environ.get("RANK", "0")))
    parser.add_argument("--world-size", type=int, default=int(os.environ.get("WORLD_SIZE", "1")))
    add_pause_options(parser)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    in_step = "TORCHELASTIC_RUN_ID" in os.environ
    if in_step:
        dist.init_process_group("gloo")
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)

    transform = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    dataset = datasets.ImageFolder(arguments.folder, transform)
    sampler = None
    if not arguments.shuffle:
        sampler = DistributedSampler(dataset, arguments.world_size, arguments.rank, seed=arguments.seed)
    loader = DataLoader(
        dataset, arguments.batch_size, arguments.shuffle, sampler=sampler, num_workers=arguments.workers
    )

    digests = []
    for epoch in range(arguments.epochs):
        if sampler is not None:
            sampler.set_epoch(epoch)
        digest = hashlib.sha256()
        for step, (images, labels) in enumerate(loader, epoch * len(loader)):
            if arguments.rank == 0 or not in_step:
                pause_if_asked(arguments, step)
            digest.update(images.numpy().tobytes() + labels.numpy().tobytes())
            if in_step:
                dist.barrier()
        digests.append(digest.hexdigest())
    # One write, so that the ranks' lines don't mix.
    os.write(1, json.dumps({"rank": arguments.rank, "digests": digests}).encode() + b"\n")
    if in_step:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
