"""Times file calls from Python, and prints the microseconds that each took, as JSON."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path


def per_item(function, items):
    began = time.perf_counter()
    function(items)
    return (time.perf_counter() - began) / len(items) * 1e6


def read_all(paths):
    for path in paths:
        with open(path, "rb") as file:
            file.read()


def stat_all(paths):
    for path in paths:
        os.stat(path)


def look_for_all(paths):
    for path in paths:
        os.access(path, os.F_OK)


def best(function, items, tries=5):
    return min(per_item(function, items) for _ in range(tries))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["warm", "cold", "calls", "scan"])
    parser.add_argument("folder")
    parser.add_argument("order", type=Path, help="a file of relative paths, one a line")
    parser.add_argument("--schedule", metavar="MDS-SCHEDULE", help="publish the order with this program")
    arguments = parser.parse_args()
    paths = [f"{arguments.folder}/{name}" for name in arguments.order.read_text().splitlines()]
    if arguments.schedule:
        subprocess.run(
            [arguments.schedule, arguments.folder, "--from", arguments.order], check=True, capture_output=True
        )

    if arguments.what == "warm":
        result = best(read_all, paths, tries=3)
    elif arguments.what == "cold":
        result = per_item(read_all, paths)
    elif arguments.what == "calls":
        few = paths[:2000]
        result = {
            "stat": best(stat_all, few, tries=30),
            "open and read": best(read_all, few, tries=10),
            "a missing file": best(look_for_all, [f"{path}.absent" for path in few], tries=30),
        }
    else:
        from torchvision.datasets import ImageFolder

        result = best(lambda _: ImageFolder(arguments.folder), paths, tries=3)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
