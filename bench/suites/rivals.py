"""From loose photos to the end of a first epoch, beside WebDataset, Hugging Face's streaming and rclone mount.

All upload to the same SeaweedFS, and read from it, over the same link. There is no GPU step, which would hide
the differences. Every job is a fresh process of conda-forge's Python, and is timed from its launch.
"""

import contextlib
import json
import math
import os
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import harness
from driver import Series, Skipped, datasets, peers, timed
from harness import stores

from . import s3

RTT_MS = 30
PYTHON, BENCH = harness.CONDA / "bin/python", harness.ROOT / "bench"
BUCKET = "public"  # so that the libraries can read plain URLs, which is their quickest way
LOCAL = "local disk"


class Contender(NamedTuple):
    library: str
    workers: int


# Workers beyond the cores are the others' way to hide the link's delay.
CONTENDERS = {
    "mdsfs": Contender("folder", 2),
    "WebDataset": Contender("webdataset", 4),
    "Hugging Face streaming": Contender("datasets", 2),
    "rclone mount": Contender("folder", 16),
    LOCAL: Contender("folder", 2),
}


def environment():
    path = f"{harness.CONDA}/bin:{os.environ['PATH']}"  # for a current rclone
    return {**s3.environment(), "PATH": path, "HF_UPDATE_DOWNLOAD_COUNTS": "0", "PYTHONWARNINGS": "ignore"}


def script(bench, name, *arguments, prefix=()):
    with bench.scratch() as home:
        env = {**environment(), "HF_HOME": home}
        return json.loads(
            harness.run(PYTHON, BENCH / name, *arguments, prefix=prefix, env=env, timeout=3600).stdout
        )


def convert(bench, library, dataset):
    """The folder that the library reads, and the seconds that making it took."""
    if library == "folder":
        return dataset.path, 0
    folder = bench.enter_context(bench.scratch())
    return folder, script(bench, "rival_shards.py", library, dataset.path, folder)


def load(bench, contender, dataset, places, *options, prefix=()):
    options = f"--workers={contender.workers}", *options
    result = script(bench, "rival_train.py", contender.library, *places, *options, prefix=prefix)
    for batches in result["epochs"]:
        if sorted(number for batch in batches for number in batch) != list(range(len(dataset.files))):
            raise RuntimeError(f"{contender.library} didn't give each sample once")
    return result


def remote(endpoint, library):
    keys = f"access_key_id={stores.KEY_ID},secret_access_key={stores.SECRET}"
    return f":s3,provider=Other,{keys},endpoint='{endpoint}':{BUCKET}/{library}"


def copy_command(folder, destination):
    options = "--transfers=64", "--no-check-dest", "--s3-no-check-bucket", "--s3-no-head"
    return "rclone", "copy", *options, folder, destination


def first_epoch(bench, name, photos, endpoint, converted):
    contender, prefix = CONTENDERS[name], ()
    photos.warm()
    with contextlib.ExitStack() as stack:
        launched = time.monotonic()
        if name == "mdsfs":
            folder = stack.enter_context(bench.scratch())
            places, options = [folder / "ds"], ["--endpoint", endpoint, "--cache-dir", folder / "cache"]
            prefix = [harness.MDSFS, "run", f"s3://{BUCKET}/folder", *places, *options, "--"]
        elif name == "rclone mount":
            tuning = "--vfs-refresh", "--vfs-fast-fingerprint", "--use-server-modtime", "--s3-no-head-object"
            places = [
                stack.enter_context(peers.rclone(remote(endpoint, "folder"), *tuning, env=environment()))
            ]
        elif name == LOCAL:
            places = [photos.path]
        else:
            places = [
                f"{endpoint}/{BUCKET}/{contender.library}/{shard}" for shard in harness.list_files(converted)
            ]
        result = load(bench, contender, photos, places, prefix=prefix)
    # By when photos were decoded, since a loader with many workers has much in hand at its first batch.
    fifth = len(photos.files) // 5
    middle = sorted(result["decoded"])[fifth:-fifth]
    return {
        "first batch": result["first_batch"] - launched,
        "epoch": result["end"] - launched,
        "rate": (len(middle) - 1) / (middle[-1] - middle[0]),
    }


def meeting_again(first, second):
    """How many pairs of samples share a batch in both epochs, as a multiple of what chance gives."""

    def pairs(sizes):
        return sum(math.comb(size, 2) for size in sizes)

    earlier = {sample: number for number, batch in enumerate(first) for sample in batch}
    again = sum(pairs(Counter(earlier[sample] for sample in batch).values()) for batch in second)
    return again / (pairs(map(len, first)) * pairs(map(len, second)) / pairs([len(earlier)]))


def shuffling(bench, contender):
    """An order depends on neither the link nor the samples' size, so these are tiny, local, and many."""
    tiny = datasets.raw_files(bench.scaled(20_000), 100)
    folder, _ = convert(bench, contender.library, tiny)
    places = [folder] if folder == tiny.path else sorted(folder.iterdir())
    return meeting_again(*load(bench, contender, tiny, places, "--order")["epochs"])


def plot(path, title, parts, rates, shuffles):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), dpi=110, constrained_layout=True)
    times, *others = figure.subplots(1, 3, sharey=True, width_ratios=[2, 1, 1])
    names, ends = list(rates), dict.fromkeys(rates, 0)
    for (part, seconds), colour in zip(parts.items(), ["#b07aa1", "#f28e2b", "#a0cbe8", "#4e79a7"]):
        bars = times.barh(
            names, [seconds[name] for name in names], left=list(ends.values()), color=colour, label=part
        )
        ends = {name: ends[name] + seconds[name] for name in names}
    times.bar_label(bars, [f"{end:.1f}" for end in ends.values()], padding=2)
    times.set(
        xlabel="Seconds from loose files to the end of\nthe first epoch (less is better)",
        xlim=(0, 1.15 * max(ends.values())),
    )
    times.invert_yaxis()
    panels = [
        ("Photos a second in\nmid-epoch (more is better)", rates, "%.0f"),
        ("Batch-mates that meet\nagain, × chance (1 is best;\nof a larger dataset)", shuffles, "%.1f"),
    ]
    for axes, (label, values, form) in zip(others, panels):
        axes.bar_label(
            axes.barh(names, [values[name] for name in names], color="#79706e"), fmt=form, padding=2
        )
        axes.set_xlabel(label)
        axes.margins(x=0.25)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    times.legend(loc="lower left", bbox_to_anchor=(0, 1), ncol=4, frameon=False, fontsize=8, columnspacing=1)
    times.get_legend().set_in_layout(False)
    figure.suptitle(f"{title}\n")
    figure.savefig(path)


def run(bench):
    if not PYTHON.exists():
        raise Skipped("needs the conda-forge environment")
    bench.require("curl")
    photos, store = bench.photos(), bench.enter_context(s3.seaweed())
    endpoint = store.endpoint(bench.relay(store.port, RTT_MS).port)
    contenders = {name: CONTENDERS[name] for name in bench.chosen(CONTENDERS)}
    libraries = {each.library: each for each in reversed(contenders.values())}

    # A new SeaweedFS holds up its first burst of uploads for 15 s, which no contender should pay for.
    store.put(f"{BUCKET}/ready", b"")
    with harness.Process(
        *copy_command(photos.path, remote(store.endpoint(), "first")), env=environment()
    ) as burst:
        shuffles = {library: shuffling(bench, contender) for library, contender in libraries.items()}
        burst.wait(timeout=3600)

    folders, converting, uploading = {}, {}, {}
    for library in libraries:
        photos.warm()
        folders[library], converting[library] = convert(bench, library, photos)
        command = copy_command(folders[library], remote(endpoint, library))
        uploading[library] = timed(harness.run, *command, env=environment(), timeout=3600)
    results = bench.measure(
        {
            name: partial(first_epoch, bench, name, photos, endpoint, folders[each.library])
            for name, each in contenders.items()
        }
    )

    parts = {part: {} for part in ("converting", "uploading", "to the first batch", "the rest of the epoch")}
    for name, result in results.items():
        library = contenders[name].library
        before = (0, 0) if name == LOCAL else (converting[library], uploading[library])
        waited = result["first batch"].median
        for part, seconds in zip(parts.values(), [*before, waited, result["epoch"].median - waited]):
            part[name] = seconds
        whole = Series(sum(before) + seconds for seconds in result["epoch"])
        note = "converting {:.1f} s and uploading {:.1f} s, one run".format(*before)
        bench.row(f"{name}: from loose files to the end of the first epoch", whole, "s", note=note)
        bench.row("… from the launch to the first batch", result["first batch"], "s")
        bench.row(
            "… in the middle of the epoch",
            result["rate"],
            "photos/s",
            note=f"{contenders[name].workers} workers",
        )
        bench.row("… samples that share a batch again", shuffles[library], "× chance")
    plot(
        bench.plot_path("first-epoch"),
        f"{len(photos.files):,} photos from S3 at {RTT_MS} ms, with no GPU step",
        parts,
        {name: result["rate"].median for name, result in results.items()},
        {name: shuffles[each.library] for name, each in contenders.items()},
    )
