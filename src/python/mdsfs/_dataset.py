"""torchvision's ImageFolder, from the mount's index."""

from __future__ import annotations

import io
import os
from array import array
from collections.abc import Iterator
from typing import Any, Callable, Sequence  # Python 3.8 can't subscript collections.abc's

from torch.utils.data import Dataset

from ._libmds import Folder, Samples

EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def decode(data: bytes, path: str) -> Any:
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(io.BytesIO(data)).convert("RGB")
    except UnidentifiedImageError:
        raise UnidentifiedImageError(f"cannot identify image file {path!r}") from None


def default_loader(path: str) -> Any:
    return decode(read(path), path)


class _Column(Sequence[Any]):
    """Reads like a list, but holds no Python objects, whose reference counts would make each forked worker
    copy the pages that it touches."""

    def __init__(self, listed: Samples, chosen: Sequence[int]) -> None:
        self._listed, self._chosen = listed, chosen

    def _item(self, sample: int) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._item(sample) for sample in self._chosen[index]]
        return self._item(self._chosen[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, self._chosen)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, _Column)) and list(self) == list(other)

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self[:3]))}{', ...' if len(self) > 3 else ''}]"


class Targets(_Column):
    def _item(self, sample: int) -> int:
        return self._listed.labels[sample]


class SampleList(_Column):
    def __init__(self, listed: Samples, chosen: Sequence[int], root: str) -> None:
        super().__init__(listed, chosen)
        self.prefix = os.path.join(root, "")

    def _item(self, sample: int) -> tuple[str, int]:
        return self.prefix + self._listed.path(sample), self._listed.labels[sample]


class ImageFolder(Dataset):
    """The samples and classes of torchvision.datasets.ImageFolder, with no walk. `root` may be any folder."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.root = os.path.expanduser(root)
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        self.extensions = None if is_valid_file else EXTENSIONS

        listed = Folder(self.root, anywhere=True).samples(["*"] if is_valid_file else None)
        chosen: Sequence[int] = range(len(listed))
        if is_valid_file:
            everything = SampleList(listed, chosen, self.root)
            chosen = array(
                "I", (sample for sample, (path, _) in enumerate(everything) if is_valid_file(path))
            )
        self.classes = listed.classes
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples: Sequence[tuple[str, int]] = SampleList(listed, chosen, self.root)
        self.imgs = self.samples
        self.targets: Sequence[int] = Targets(listed, chosen)

        if not self.classes:
            raise FileNotFoundError(f"Couldn't find any class folder in {self.root}.")
        present = set(self.targets if is_valid_file else listed.labels)
        empty = [name for label, name in enumerate(self.classes) if label not in present]
        if empty and not allow_empty:
            raise FileNotFoundError(
                f"Found no valid file for the classes {', '.join(empty)}. Remove them, or pass allow_empty=True."
            )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return transformed(self, self.loader(path), target)

    def __repr__(self) -> str:
        return f"mdsfs.ImageFolder({self.root!r}): {len(self)} samples in {len(self.classes)} classes"


def transformed(folder: Any, sample: Any, target: Any) -> tuple[Any, Any]:
    """The last step of our ImageFolder's __getitem__, and of torchvision's."""
    if folder.transform is not None:
        sample = folder.transform(sample)
    if folder.target_transform is not None:
        target = folder.target_transform(target)
    return sample, target
