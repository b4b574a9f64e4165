"""Times file calls from Python, and prints the microseconds that each took.

With `turns` it does a short burst for each line of its input, so that several such processes can take turns.
"""

import argparse
import os
import subprocess
import sys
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


def take_turns(paths):
    few = paths[:500]
    absent = [f"{path}.absent" for path in few]
    bursts = {
        "read all": (read_all, paths),
        "open and read": (read_all, few),
        "stat": (stat_all, few),
        "a missing file": (look_for_all, absent),
    }
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for line in sys.stdin:
        print(per_item(*bursts[line.strip()]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["turns", "cold", "scan"])
    parser.add_argument("folder")
    parser.add_argument("order", type=Path, help="a file of relative paths, one a line")
    parser.add_argument("--schedule", metavar="MDS-SCHEDULE", help="publish the order with this program")
    arguments = parser.parse_args()
    paths = [f"{arguments.folder}/{name}" for name in arguments.order.read_text().splitlines()]
    if arguments.schedule:
        subprocess.run(
            [arguments.schedule, arguments.folder, "--from", arguments.order], check=True, capture_output=True
        )

    if arguments.what == "turns":
        take_turns(paths)
    elif arguments.what == "cold":
        print(per_item(read_all, paths))
    else:
        from torchvision.datasets import ImageFolder

        print(min(per_item(lambda _: ImageFolder(arguments.folder), paths) for _ in range(3)))


if __name__ == "__main__":
    main()
