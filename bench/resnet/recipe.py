"""ResNet-50 on an ImageFolder with train/ and val/: what the one-device and the DDP scripts share."""

import argparse
import itertools
import json
import os
import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", help="holds train/ and val/")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="for each device")
    parser.add_argument("--workers", type=int, default=8, help="for each device")
    parser.add_argument("--learning-rate", type=float, default=0.1, help="for 256 samples a step")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int, help="cut each epoch's training short")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log-every", type=int, default=100, metavar="STEPS")
    return parser.parse_args()


def make_datasets(arguments):
    size = arguments.image_size
    normalise = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    steps = {
        "train": [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()],
        "val": [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)],
    }
    return [
        datasets.ImageFolder(os.path.join(arguments.folder, part), transforms.Compose(first + normalise))
        for part, first in steps.items()
    ]


def make_loader(dataset, arguments, **options):
    pin = torch.cuda.is_available()
    return DataLoader(dataset, arguments.batch_size, num_workers=arguments.workers, pin_memory=pin, **options)


def make_model(classes, device):
    return models.resnet50(num_classes=classes).to(device)


def make_optimizer(model, learning_rate):
    optimizer = torch.optim.SGD(model.parameters(), learning_rate, momentum=0.9, weight_decay=1e-4)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, step_size=30)


def train_step(model, optimizer, images, labels):
    optimizer.zero_grad(set_to_none=True)
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss


def report(**values):
    sys.stdout.write(json.dumps(values) + "\n")
    sys.stdout.flush()


def train_epoch(model, optimizer, loader, device, epoch, arguments, quiet=False):
    model.train()
    for step, (images, labels) in enumerate(itertools.islice(loader, arguments.steps)):
        loss = train_step(
            model, optimizer, images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        )
        if step % arguments.log_every == 0 and not quiet:
            report(epoch=epoch, step=step, loss=loss.item())


@torch.no_grad()
def validate(model, loader, device):
    """The summed loss, the right answers and the samples, as a tensor that ranks can add up."""
    model.eval()
    totals = torch.zeros(3, dtype=torch.float64, device=device)
    for batch in loader:
        images, labels = (part.to(device, non_blocking=True) for part in batch)
        scores = model(images)
        totals[0] += torch.nn.functional.cross_entropy(scores, labels, reduction="sum")
        totals[1] += (scores.argmax(1) == labels).sum()
        totals[2] += len(labels)
    return totals


def report_validation(epoch, totals):
    loss, right, samples = totals.tolist()
    report(epoch=epoch, val_loss=loss / samples, val_accuracy=right / samples)
