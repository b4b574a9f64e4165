"""Jobs that write into their dataset's folder, with the real packages.

`frameworks.py make FOLDER` makes the datasets. `frameworks.py run FOLDER...` does every job twice in each folder,
and prints what they gave as JSON.
"""

import hashlib
import io
import json
import os
import sys
import tarfile
from pathlib import Path

import datasets
import lmdb
import numpy
from PIL import Image
from torchvision.datasets import voc
from ultralytics.data import dataset as yolo


def digest(data):
    return hashlib.md5(data).hexdigest()


def jpeg(seed):
    out = io.BytesIO()
    Image.fromarray(numpy.random.default_rng(seed).integers(0, 255, (32, 32, 3), "uint8")).save(out, "JPEG")
    return out.getvalue()


def make(root):
    datasets.Dataset.from_dict({"x": list(range(100))}).save_to_disk(root / "hub")
    for kind in "images", "labels":
        (root / "yolo" / kind / "train").mkdir(parents=True)
    for n in range(20):
        (root / f"yolo/images/train/{n}.jpg").write_bytes(jpeg(n) + b"after the end" * (n % 4 == 0))
        (root / f"yolo/labels/train/{n}.txt").write_text("0 0.5 0.5 0.2 0.2\n")

    members = {"ImageSets/Main/train.txt": b"0\n1\n2\n"}
    for n in range(3):
        members[f"JPEGImages/{n}.jpg"] = jpeg(n)
        members[f"Annotations/{n}.xml"] = (
            f"<annotation><object><name>{n}</name></object></annotation>".encode()
        )
    (root / "voc").mkdir()
    with tarfile.open(root / "voc" / voc.DATASET_YEAR_DICT["2012"]["filename"], "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(f"VOCdevkit/VOC2012/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    # As after an earlier download, so that extracting writes over the source's files.
    with tarfile.open(archive.name) as archive:
        archive.extractall(root / "voc", filter="data")

    numpy.arange(2_000_000, dtype="int32").tofile(root / "array")
    with lmdb.open(str(root / "lmdb")) as store, store.begin(write=True) as transaction:
        transaction.put(b"runs", b"")


def hugging_face(root):
    data = datasets.load_from_disk(str(root / "hub"))
    data = data.map(lambda row: {"y": 2 * row["x"]}).filter(lambda row: row["y"] % 3).shuffle(seed=0)
    parts = data.train_test_split(0.25, seed=0)
    return [list(parts[name]["y"]) for name in ("train", "test")], len(list(root.glob("hub/cache-*")))


def ultralytics(root):
    scans = []

    class Counting(yolo.YOLODataset):
        def cache_labels(self, *arguments):
            scans.append(1)
            return super().cache_labels(*arguments)

    data = Counting(
        img_path=str(root / "yolo/images/train"), data={"names": {0: "a"}, "channels": 3}, augment=False
    )
    return {"images": [digest(Path(name).read_bytes()) for name in data.im_files], "scans": len(scans)}


def torchvision(root):
    """The archive is there and has the checksum that is asked for, so nothing is downloaded."""
    release = voc.DATASET_YEAR_DICT["2012"]
    release.update(url="http://127.0.0.1:0/", md5=digest((root / "voc" / release["filename"]).read_bytes()))
    data = voc.VOCDetection(str(root / "voc"), download=True)
    return [(digest(image.tobytes()), target) for image, target in data]


def stores(root):
    array = numpy.memmap(root / "array", "int32")
    total = int(array[::1000].sum())
    array[1000] += 1
    array.flush()
    with lmdb.open(str(root / "lmdb")) as store:
        with store.begin(write=True) as transaction:
            transaction.put(b"runs", transaction.get(b"runs") + b"+")
        with store.begin() as transaction:
            return total, transaction.get(b"runs").decode()


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]))
    results = {
        os.path.basename(folder): {
            job.__name__: [job(Path(folder)) for _ in range(2)]
            for job in (hugging_face, ultralytics, torchvision, stores)
        }
        for folder in sys.argv[2:]
        if sys.argv[1] == "run"
    }
    print("\n" + json.dumps(results))
