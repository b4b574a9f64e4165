"""./bootstrap demo: trains on real images over a slow link, all on this machine, and leaves nothing running."""

import os
import signal
import sys
import tempfile

import driver
import harness
from driver import datasets, peers, train

IMAGES = 30_000
RTT_MS = 10
SSHFS_SECONDS = 5


def from_local_disk(link, dataset):
    return train(dataset, None, "--model", epochs=2)


def through_mdsfs_run(link, dataset):
    with tempfile.TemporaryDirectory(prefix="mdsfs-demo-") as scratch:
        folder = f"{scratch}/ds"
        options = [*link.options, f"--cache-dir={scratch}/cache", "--quiet"]
        launcher = [harness.MDSFS, "run", link.source(dataset.path), folder, *options, "--"]
        return train(dataset, folder, "--model", "--shuffle", epochs=2, prefix=launcher)


def through_mdsfs_mount(link, dataset):
    with link.mount(dataset.path) as mount:
        return train(dataset, None, "--model", epochs=2, mount=mount, schedule=True)


def through_sshfs(link, dataset):
    with peers.sshfs(link, dataset.path) as folder:
        return train(dataset, folder, "--model", f"--seconds={SSHFS_SECONDS}", epochs=2)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    dataset = datasets.fashion_mnist(IMAGES)
    ways = {"local disk, already in memory": from_local_disk, "mdsfs run, shuffle=True": through_mdsfs_run}
    if os.access("/dev/fuse", os.R_OK | os.W_OK):
        ways["mdsfs mount and mds-schedule"] = through_mdsfs_mount
        ways[f"sshfs, stopped after {SSHFS_SECONDS} s"] = through_sshfs
    else:
        print("This user can't open /dev/fuse, so mdsfs mount and sshfs are left out.")

    print(
        f"Training a small PyTorch model on {IMAGES:,} Fashion-MNIST images with a stock ImageFolder script."
    )
    print(f"The server is a throwaway sshd on this machine, {RTT_MS} ms away. Each cache starts empty.\n")
    print(f"{'Images a second':32}{'first epoch':>12}{'second epoch':>14}{'last loss':>11}", flush=True)
    with driver.Bench("demo") as bench:
        link = bench.link(RTT_MS)
        for name, way in ways.items():
            result = way(link, dataset)
            print(
                f"{name:32}{result['first']:12,.0f}{result['last']:14,.0f}{result['loss']:11.4f}", flush=True
            )
    print("\nThe server and the link share this machine's cores with the training. On your own data:")
    print(f"\n    {os.path.relpath(harness.MDSFS)} run HOST:/data ./ds -- python train.py ./ds")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
