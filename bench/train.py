"""A stock ImageFolder training loop, which prints a line of JSON at its first batch and after each epoch."""

import argparse
import json
import time

import torch
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchvision import datasets, transforms

TRANSFORMS = {
    "imagenet": [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()],
    "plain": [transforms.ToTensor()],
}


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--transform", choices=TRANSFORMS, default="imagenet")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--shuffle", action="store_true", help="shuffle=True in place of DistributedSampler")
    parser.add_argument(
        "--step", type=float, default=0, help="seconds that a simulated GPU takes for a batch"
    )
    parser.add_argument(
        "--seconds", type=float, help="cut the first epoch short; later ones reuse what it read"
    )
    return parser.parse_args(argv)


def make_loader(dataset, arguments):
    sampler = None if arguments.shuffle else DistributedSampler(dataset, num_replicas=1, rank=0, seed=0)
    return DataLoader(
        dataset, arguments.batch_size, arguments.shuffle, sampler=sampler, num_workers=arguments.workers
    )


def report(**values):
    print(json.dumps(values), flush=True)


def run_epoch(loader, step, limit):
    """`step` is the simulated GPU's seconds for a sample."""
    began = time.perf_counter()
    samples, first_batch = 0, None
    for _, labels in loader:
        if first_batch is None:
            first_batch = time.perf_counter() - began
            report(event="first batch")
        time.sleep(step * len(labels))
        samples += len(labels)
        seconds = time.perf_counter() - began
        if limit and seconds > limit:
            break
    return {"samples": samples, "seconds": seconds, "first_batch_seconds": first_batch}


def main(argv=None):
    arguments = parse_arguments(argv)
    torch.set_num_threads(1)
    if not arguments.shuffle:
        torch.manual_seed(0)
    began = time.perf_counter()
    dataset = datasets.ImageFolder(arguments.folder, transforms.Compose(TRANSFORMS[arguments.transform]))
    report(event="scan", seconds=time.perf_counter() - began)

    loader, step = make_loader(dataset, arguments), arguments.step / arguments.batch_size
    for epoch in range(arguments.epochs):
        if not arguments.shuffle:
            loader.sampler.set_epoch(epoch)
        result = run_epoch(loader, step, arguments.seconds if epoch == 0 else None)
        report(event="epoch", **result)
        if result["samples"] < len(loader.dataset):
            loader = make_loader(Subset(dataset, list(loader.sampler)[: result["samples"]]), arguments)


if __name__ == "__main__":
    main()
