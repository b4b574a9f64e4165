"""Seeded trees of files and images, and comparing trees. Each maker returns its root."""

import os
import random
from pathlib import Path

from .commands import run

AWKWARD_NAMES = [
    "with space",
    " leading",
    "-dash",
    ".hidden",
    "a+b",
    "100%25",
    "#hash?x=1&y",
    "quote'\"$(x)\\",
    "<b>*[x]",
    "line\nbreak",
    "return\r",
    "naïve 猫 🐈",
    os.fsdecode(b"latin-\xe9\xff"),
    "n" * 240,
]


def write_files(root, files):
    """`files` maps relative paths to bytes."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def make_tree(root, files=100, size=(1, 20_000), folders=5, seed=0, awkward=False):
    """Files of random bytes, in `folders` folders. `size` is a number, or the least and the most.

    `awkward` adds a file and a folder for each of AWKWARD_NAMES, an empty file and an empty folder.
    """
    generator = random.Random(seed)
    least, most = (size, size) if isinstance(size, int) else size
    names = [f"folder{number % folders}/{number:05}.bin" for number in range(files)]
    if awkward:
        names += [f"{name}/{name}.bin" for name in AWKWARD_NAMES]
        write_files(root, {"deep/er/still/empty": b""})
        Path(root, "empty folder").mkdir()
    for name in names:
        write_files(root, {name: generator.randbytes(generator.randint(least, most))})
    return Path(root)


def make_images(root, classes=4, per_class=16, side=16, extension="png", seed=0):
    """An ImageFolder of noise. A PNG takes about 3 * side * side bytes."""
    from PIL import Image

    generator = random.Random(seed)
    for label in range(classes):
        folder = Path(root, f"class{label}")
        folder.mkdir(parents=True)
        for number in range(per_class):
            image = Image.frombytes("RGB", (side, side), generator.randbytes(3 * side * side))
            image.save(folder / f"{number:05}.{extension}")
    return Path(root)


def _walk(root):
    """Sorted relative paths of the folders, and of the files. Links are followed, and errors raised."""

    def fail(error):
        raise error

    folders, files = [], []
    for parent, folder_names, file_names in os.walk(root, onerror=fail, followlinks=True):
        for found, names in (folders, folder_names), (files, file_names):
            found += [os.path.relpath(os.path.join(parent, name), root) for name in names]
    return sorted(folders), sorted(files)


def list_files(root):
    return _walk(root)[1]


def drop_from_memory(root):
    run("sync", "--file-system", root)
    for name in list_files(root):
        with open(Path(root, name), "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def assert_same_tree(actual, expected, empty_folders=True):
    """The same names, sizes and bytes. Turn `empty_folders` off for a source that can't hold those."""
    (folders, files), (expected_folders, expected_files) = _walk(actual), _walk(expected)
    assert files == expected_files
    assert folders == expected_folders or not empty_folders
    for name in files:
        content = Path(expected, name).read_bytes()
        assert Path(actual, name).stat().st_size == len(content), name
        same = Path(actual, name).read_bytes() == content
        assert same, f"{name!r} has the wrong bytes"
