"""A dataset that is only iterated over, seen from the process that does so: a loader's worker, if there are any.

It has no sampler to run ahead, and each worker has an order of its own, so each forks a predictor. If the dataset
wraps one with indices, that goes on as for any loader. If it streams through shards, every file opens blank in the
predictor, so its iterator runs from one to the next at once, in the order that the real one will.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .._libmds import library
from .._mounts import Mounts
from . import sandbox
from .channel import DRAWN, IS_READY, fork_budget
from .rehearser import EMPTY, ZEROS
from .schedules import Schedules
from .task import DEADLINE_SECONDS, Task
from .trace import SMALL_FILE
from .watch import Watch

_LEAD = 256  # files
_MAX_BATCHES = 16  # with no open between them: they can't be coming from blank files

_on_open: dict[int, Callable[[str], None]] = {}  # by thread; in the predictor, 0 is for all
_add_audit_hook_once = functools.lru_cache(sys.addaudithook)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _on_open and event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
        if listener := _on_open.get(0 if sandbox.is_inside else threading.get_ident()):
            listener(os.fsdecode(arguments[0]))


def _is_tar(path: str) -> bool:
    return ".tar" in os.path.basename(path) or path.endswith(".tgz")


class Stream(Watch):
    """One pass of one worker."""

    def __init__(self, dataset: Any, speaks: bool, task: Task) -> None:
        """The `task` has no dataset unless this one wraps one with indices."""
        super().__init__(type(dataset).__name__, (dataset,), 1, True)
        self._task, self._is_of_indices, self._has_spoken = task, task.dataset is not None, not speaks
        self._mounts = Mounts()
        self._schedules: Schedules | None = None  # of shards, in their predictor
        self._opened: list[str] = []  # shards

    def fetch(self, fetch: Callable[[], Any]) -> Any:
        """Returns what `fetch` does."""
        if self._channel and self._channel.is_running():
            self._channel.words[DRAWN] = self._drawn
        self._drawn += 1
        if self._is_of_indices:
            if self._drawn == 1 and self._reads_a_mount and fork_budget.allows():
                self._predict(self._task)
        elif self._drawn == 1 or (self._channel and not self._has_spoken):
            _add_audit_hook_once(_audit)
            _on_open[threading.get_ident()] = self._open
        try:
            batch, idle = fetch(), 0
            while self._schedules and idle < _MAX_BATCHES:
                count = len(self._opened)
                fetch()
                idle = idle + 1 if count == len(self._opened) else 0
            return batch
        finally:
            if self._schedules:
                with contextlib.suppress(BaseException):
                    self._schedules.finish()
                os._exit(0)
            _on_open.pop(threading.get_ident(), None)
            self._listen(self._is_of_indices or self._heard.get("second shard") in self._opened)
            if "failure" in self._heard:
                self._say_why_not(self._heard["failure"])

    def end(self) -> None:
        if self.is_ours():
            self._listen(is_proved=False)
            self._drop_predictor(with_files=True)

    def _open(self, path: str) -> None:
        """Only inside the first open has a shuffle that is seeded from the clock got its seed."""
        try:
            located = self._mounts.locate(path)
            if not located or not (self._opened or _is_tar(path) or os.stat(path).st_size > SMALL_FILE):
                return
        except (OSError, ValueError):
            return
        self._opened.append(path)
        if len(self._opened) == 1 and fork_budget.allows():
            self._schedules = self._fork(self._task.after_fork)
        if self._schedules and self._channel:
            _on_open[0] = self._open
            self._schedules.add_samples(self._task.epoch_of(0), [[path]])
            self._channel.words[IS_READY] = 1
            if len(self._opened) == 2:
                self._channel.send("second shard", path)
                self._channel.send("method", "the order of its files by running it ahead on blank ones")
            signal.alarm(0)
            while any(each.length - each.position > _LEAD for each in self._schedules.schedules.values()):
                time.sleep(0.25)
            signal.alarm(DEADLINE_SECONDS)
            # A tar with no members is blocks of zeros.
            library().mds_rehearsal_begin(ZEROS if _is_tar(path) else EMPTY, 0, 0)
