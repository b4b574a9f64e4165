"""The forked child of an IterableDataset that streams through files. Every file opens blank there, so its
iterator runs from one to the next at once, in the order that the real one will."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._libmds import Folder, Schedule
from .._mounts import Mounts
from . import predictor, rehearsal, sandbox
from .forecast import PUBLISHED, Forecast, News
from .predictor import DEADLINE_SECONDS, Publisher
from .rehearsal import SMALL_FILE, Mode

_LEAD = 256  # files
_MAX_BATCHES = 16  # with no open between them: they can't be coming from blank files


def _is_tar(path: str) -> bool:
    return ".tar" in os.path.basename(path) or path.endswith(".tgz")


def opened_path(event: str, arguments: tuple[Any, ...]) -> str | None:
    """Of an audit event."""
    is_path = event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike))
    return os.fsdecode(arguments[0]) if is_path else None


def is_shard(mounts: Mounts, path: str) -> bool:
    return bool(mounts.locate(path)) and (_is_tar(path) or os.stat(path).st_size > SMALL_FILE)


class Shards:
    def __init__(self, publisher: Publisher, epoch: int, forecast: Forecast, first: str) -> None:
        """Made inside the open of `first`, which then goes on."""
        self._publisher, self._epoch, self._forecast = publisher, epoch, forecast
        self._mounts = Mounts()
        self._schedules: dict[Folder, Schedule] = {}
        self._opens = 0
        predictor.enter(publisher, forecast, self._mounts)
        rehearsal.watch_opens()
        self._note(first)
        sys.addaudithook(self._audit)

    def run_on(self, fetch: Callable[[], object] | None) -> None:
        """Takes batches until there are none; with no `fetch`, there already are none."""
        for _ in self._while_opening() if fetch else ():
            try:
                fetch and fetch()
            except (Exception, sandbox.Refused):
                break
        for schedule in self._schedules.values():
            schedule.finish()

    def _while_opening(self) -> Iterator[None]:
        opens, idle = self._opens, 0
        while idle < _MAX_BATCHES:
            yield
            opens, idle = self._opens, idle + 1 if opens == self._opens else 0

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = opened_path(event, arguments)
        if path:
            self._note(path)

    def _note(self, path: str) -> None:
        located = self._mounts.locate(path)
        if not located:
            return
        root, file = located
        if root not in self._schedules:
            self._schedules[root] = self._publisher.schedule(Schedule, root, self._forecast)
            self._schedules[root].begin_epoch(self._epoch)
        schedule = self._schedules[root]
        schedule.append([file])
        schedule.publish()
        self._opens += 1
        self._forecast.words[PUBLISHED] = 1
        if self._opens == 2:
            self._forecast.tell(News(method="the order of its files by running it ahead on blank ones"))
        signal.alarm(0)
        while schedule.length - schedule.position > _LEAD:
            time.sleep(0.25)
        signal.alarm(DEADLINE_SECONDS)
        # A tar with no members is blocks of zeros.
        rehearsal.begin(Mode.ZEROS if _is_tar(path) else Mode.EMPTY)
