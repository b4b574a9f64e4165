"""Sees which files in a mount `dataset[index]` opens. For the forked child only: an audit hook is for ever."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .._mounts import Mounts

# Readers that open their first argument from C, where the audit hook doesn't see it.
_NATIVE_READERS = (("cv2", "imread"), ("soundfile", "read"), ("torchaudio", "load"))


class _Seen(BaseException):
    """Not an Exception, which datasets catch in order to try another sample."""


class Opens:
    def __init__(self, mounts: Mounts) -> None:
        self.error = ""  # the last that a dataset raised
        self.ignored: set[str] = set()  # paths that belong to no one sample
        self._mounts = mounts
        self._paths: list[str] | None = None  # a list while a sample is being tried
        self._only_first = False
        self._listening = False

    def first(self, dataset: Any, index: Any) -> str | None:
        """Stops the dataset just before it opens the file, so nothing is read or decoded."""
        paths = self._try(dataset, index, only_first=True)
        return paths[0] if paths else None

    def all(self, dataset: Any, index: Any) -> list[str]:
        """Really loads the sample."""
        return list(dict.fromkeys(self._try(dataset, index, only_first=False)))

    def _try(self, dataset: Any, index: Any, only_first: bool) -> list[str]:
        if not self._listening:
            self._listen()
        paths: list[str] = []
        self._paths, self._only_first = paths, only_first
        try:
            dataset[index]
        except _Seen:
            pass
        except BaseException as error:
            self.error = repr(error)
        self._paths = None
        return paths

    def _note(self, file: Any) -> None:
        if self._paths is None or not isinstance(file, (str, bytes, os.PathLike)):
            return
        paths, self._paths = self._paths, None  # locating may open files too
        try:
            path = os.fsdecode(file)
            if path not in self.ignored and self._mounts.locate(path):
                paths.append(path)
        finally:
            self._paths = paths
        if paths and self._only_first:
            raise _Seen

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note(arguments[0])

    def _noting(self, read: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_read(*arguments: Any, **keywords: Any) -> Any:
            self._note(next(iter(arguments or keywords.values()), None))
            return read(*arguments, **keywords)

        return note_and_read

    def _listen(self) -> None:
        self._listening = True
        sys.addaudithook(self._audit)
        # Behind torchvision.io's read_image and decode_image.
        operators = sys.modules["torch"].ops.image
        if "torchvision" in sys.modules and hasattr(operators, "read_file"):
            operators.read_file = self._noting(operators.read_file)
        for module, name in _NATIVE_READERS:
            read: Any = getattr(sys.modules.get(module), name, None)
            # Every module, for those that said `from cv2 import imread`.
            for user in list(sys.modules.values()) if read else ():
                if getattr(user, "__dict__", {}).get(name) is read:
                    vars(user)[name] = self._noting(read)
