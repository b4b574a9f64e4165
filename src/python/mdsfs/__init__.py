"""Python's side of mdsfs, a caching file system for training data.

Every Python under `mdsfs run` imports this module as it starts, so it must import nothing heavy.
"""

from ._hook import install

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._dataset import ImageFolder
    from ._loader import DataLoader
    from ._publish import publish
    from ._ranges import publish_ranges
    from ._sampler import Sampler
    from ._stats import stats

__all__ = ["DataLoader", "ImageFolder", "Sampler", "install", "publish", "publish_ranges", "stats"]

_MODULES = {
    "DataLoader": "_loader",
    "ImageFolder": "_dataset",
    "Sampler": "_sampler",
    "publish": "_publish",
    "publish_ranges": "_ranges",
    "stats": "_stats",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'mdsfs' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> "list[str]":
    return __all__
