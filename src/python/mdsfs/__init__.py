"""Python's side of mdsfs, a caching file system for training data.

Every Python under `mdsfs run` imports this module as it starts, so it must import nothing heavy.
"""

from ._hook import install

__all__ = ["install"]
