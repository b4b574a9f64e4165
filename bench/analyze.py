"""Splits a training step on any ImageFolder into waiting, reading, decoding, transforming, copying and computing."""

import argparse
import collections
import io
import itertools
import json
import time
from pathlib import Path

import torch
from PIL import Image
from resnet import recipe
from step_times import DummyModel
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

LOOP_STAGES = "waiting", "copying", "computing"
WORKER_STAGES = "reading", "decoding", "transforming"


class TimedFolder(datasets.ImageFolder):
    """Each sample comes with the seconds that it spent in WORKER_STAGES."""

    def __getitem__(self, index):
        path, label = self.samples[index]
        marks = [time.perf_counter()]
        data = Path(path).read_bytes()
        marks.append(time.perf_counter())
        image = Image.open(io.BytesIO(data)).convert("RGB")
        marks.append(time.perf_counter())
        image = self.transform(image)
        marks.append(time.perf_counter())
        return image, label, torch.tensor(marks, dtype=torch.float64).diff()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=50, help="to measure, after the first")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument(
        "--step", type=float, metavar="SECONDS", help="sleep for this in place of training ResNet-50"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    return parser.parse_args()


def make_step(arguments, classes, device):
    if arguments.step is not None:
        dummy = DummyModel({"step_seconds": arguments.step, "batch_size": arguments.batch_size})
        return lambda images, _: dummy(images)
    model = recipe.make_model(classes, device)
    optimizer, _ = recipe.make_optimizer(model, 0.01)
    return lambda images, labels: recipe.train_step(model, optimizer, images, labels)


def measure(loader, step, device, steps):
    """Mean seconds a step in each stage. The workers' stages are summed over the batch."""

    def now():
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    totals, measured, asked = collections.Counter(), 0, None
    for images, labels, worker_seconds in itertools.islice(loader, steps + 1):
        got = now()
        batch = images.to(device), labels.to(device)
        copied = now()
        step(*batch)
        computed = now()
        if asked is not None:  # the first step also starts the workers
            totals.update(dict(zip(LOOP_STAGES, (got - asked, copied - got, computed - copied))))
            totals.update(dict(zip(WORKER_STAGES, worker_seconds.sum(0).tolist())))
            measured += 1
        asked = computed
    if not measured:
        raise SystemExit("the folder holds fewer than two batches; lower --batch-size")
    return {stage: seconds / measured for stage, seconds in totals.items()}


def plot(path, runs, workers):
    """`runs` is {name: what measure returned}. The workers run beside the loop, so each has a bar."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.9 * len(runs)), dpi=110, constrained_layout=True)
    axes = figure.subplots()
    colours = {stage: f"C{number}" for stage, number in zip(LOOP_STAGES + WORKER_STAGES, (3, 7, 2, 1, 0, 9))}
    for name, seconds in runs.items():
        for who, stages, share in ("loop", LOOP_STAGES, 1), ("each worker", WORKER_STAGES, max(workers, 1)):
            left = 0
            for stage in stages:
                width = 1000 * seconds[stage] / share
                axes.barh(f"{name}: {who}", width, left=left, color=colours[stage], label=stage)
                left += width
    axes.invert_yaxis()
    axes.set_xlabel("ms a step")
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(
        handles[:6], labels[:6], loc="lower right", bbox_to_anchor=(1, 1), ncol=6, frameon=False, fontsize=8
    )
    figure.savefig(path)


def main():
    arguments = parse_arguments()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    steps = [
        transforms.RandomResizedCrop(arguments.image_size),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
    ]
    dataset = TimedFolder(arguments.folder, transforms.Compose(steps))
    loader = DataLoader(
        dataset,
        arguments.batch_size,
        shuffle=True,
        num_workers=arguments.workers,
        drop_last=True,
        pin_memory=device.type == "cuda",
    )
    seconds = measure(loader, make_step(arguments, len(dataset.classes), device), device, arguments.steps)
    print(json.dumps(seconds))
    if arguments.plot:
        plot(arguments.plot, {"training": seconds}, arguments.workers)


if __name__ == "__main__":
    main()
