"""Measures ResNet-50's training step on this machine's device, and adds it to gpu_delays.json.

Each entry also calibrates DummyModel, which sleeps for a step so that loading can be studied without the device.
"""

import argparse
import datetime
import json
import statistics
import time
from pathlib import Path

import torch
from resnet import recipe

DELAYS = Path(__file__).with_name("gpu_delays.json")
PUBLISHED = {
    "device": "NVIDIA H100",
    "batch_size": 400,
    "step_seconds": 0.224,
    "measured_here": False,
    "source": "published by MLCommons: MLPerf Storage's ResNet-50 workload",
}


class DummyModel(torch.nn.Module):
    """Takes as long as a step of the entry's device, and no processor time."""

    def __init__(self, entry):
        super().__init__()
        self.seconds_a_sample = entry.get("sleep_seconds", entry["step_seconds"]) / entry["batch_size"]

    def forward(self, batch):
        time.sleep(self.seconds_a_sample * len(batch))


def median_seconds(step, steps):
    times = []
    for _ in range(steps):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def calibrate(entry, steps):
    """Takes what sleeping and calling cost off the sleep, then measures the dummy again."""
    batch = range(entry["batch_size"])

    def dummy_seconds():
        dummy = DummyModel(entry)
        return median_seconds(lambda: dummy(batch), steps)

    entry["sleep_seconds"] = max(0, 2 * entry["step_seconds"] - dummy_seconds())
    entry["dummy_step_seconds"] = dummy_seconds()


def measure(device, batch_size, image_size, steps):
    model = recipe.make_model(1000, device)
    optimizer, _ = recipe.make_optimizer(model, 0.001)
    images = torch.randn(batch_size, 3, image_size, image_size, device=device)
    labels = torch.randint(1000, (batch_size,), device=device)

    def step():
        recipe.train_step(model, optimizer, images, labels)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    median_seconds(step, 10 if device.type == "cuda" else 1)
    entry = {
        "device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads",
        "batch_size": batch_size,
        "step_seconds": median_seconds(step, steps),
        "measured_here": True,
        "source": f"step_times.py on {datetime.date.today()}: median of {steps} SGD steps, float32, "
        f"{image_size} x {image_size}, PyTorch {torch.__version__}",
    }
    calibrate(entry, min(steps, 3 if entry["step_seconds"] > 0.1 else 30))
    return entry


def main():
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if on_gpu else "cpu")
    parser.add_argument(
        "--batch-sizes", type=int, nargs="+", default=[32, 64, 128, 256] if on_gpu else [2, 4, 8]
    )
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=30 if on_gpu else 3)
    parser.add_argument("--output", type=Path, default=DELAYS, help="its entries for other devices are kept")
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    entries = (
        json.loads(arguments.output.read_text())["entries"] if arguments.output.exists() else [PUBLISHED]
    )
    for batch_size in arguments.batch_sizes:
        new = measure(arguments.device, batch_size, arguments.image_size, arguments.steps)
        print(
            f"{new['device']}, batch {batch_size}: {new['step_seconds']:.4f} s; dummy {new['dummy_step_seconds']:.4f} s"
        )
        entries = [
            old
            for old in entries
            if any(old[key] != new[key] for key in ("device", "batch_size", "measured_here"))
        ]
        entries.append(new)
        arguments.output.write_text(
            json.dumps({"version": 1, "model": "resnet50", "entries": entries}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
