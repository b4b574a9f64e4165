"""One loader, seen from the training process: when to predict its order, and whether that came true."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._libmds import Folder, library
from .._publish import withdraw
from .._rank import own_rank
from .._search.opens import Logs
from . import evidence, sandbox
from .channel import DRAWN, ENDING, PREDICTED, RING, Channel, fingerprint, fork_budget, look_budget
from .predictor import Predictor
from .schedules import RANGES, Schedules
from .task import DEADLINE_SECONDS, Task

_SETTLED = 64  # batches after a fork

_alive: weakref.WeakSet[Watch] = weakref.WeakSet()
_said: set[tuple[int, str]] = set()


class Watch:
    """A pass is the life of one iterator over the sampler: an epoch, or the whole run if it is endless.

    Of two passes over one loader at the same time, the later is followed.
    """

    def __init__(self, name: str, holders: tuple[Any, ...], in_flight: int, is_wanted: bool) -> None:
        """`holders` are the dataset and whatever else loads samples. One that isn't wanted only finds their mounts."""
        self.active = is_wanted and not sandbox.is_inside
        self.rank, world_size = own_rank()
        self.roots: dict[str, Folder] = {}  # of the mounts that it reads from
        self.epoch = -1
        # Numbers are used again, so a loader made anew each epoch replaces a forerunner's schedule.
        self._number: int = min(set(range(len(_alive) + 1)) - {watch._number for watch in _alive})
        self._pid, self._name = os.getpid(), f"hook:{os.getpid()}:{self._number}"
        self._publisher = self._name, f"hook: {name}", self.rank, world_size, self._pid
        self._title = f"rank {self.rank}, " * (max(world_size, self.rank + 1) > 1) + f"loader ({name})"
        self._dataset_id, self._has_spoken = id(holders[0]), False
        self._reads_a_mount = self._is_loader_gone = False
        self._misses: Logs | None = None
        # Workers' first batches are drawn before the model runs, so even a hopeless prediction gets those right.
        self._in_flight, self._proof = in_flight, in_flight + 4
        self._pass = self._drawn = 0  # an id, and its batches
        self._has_just_forked = False  # the loader has, for its workers
        self._channel: Channel | None = None
        self._forked_at = self._confirmed = 0  # the value of _drawn at the predictor's batch 0
        self._heard: dict[str, Any] = {}  # the latest message of each kind
        self._failures = self._skip = 0  # in a row, and the batches to let pass before the next fork
        _alive.add(self)
        try:
            began, points = time.thread_time(), [] if sandbox.is_inside else evidence.mount_points()
            if points and library() and look_budget.allows():
                self.roots = evidence.mounts_named_by(*holders)
                self._reads_a_mount = bool(self.roots) or evidence.holds_a_file(points)
                look_budget.spend(0 if self.roots else time.thread_time() - began)
        except OSError as error:
            self.give_up(error)

    def is_ours(self) -> bool:
        """Forked workers inherit watches, and must leave them alone."""
        return self._pid == os.getpid()

    def begin_pass(self, identity: int, epoch: int, has_just_forked: bool) -> None:
        """`epoch` is the sampler's, if it has one."""
        self.end_pass(self._pass, completed=False)
        self._pass, self._drawn, self._has_just_forked = identity, 0, has_just_forked
        self.epoch = max(self.epoch + 1, epoch)

    def drew(self, identity: int, count: int, batch: Any, task_for: Callable[[Any, int], Task]) -> bool:
        """The real sampler has just yielded `batch`, its `count`th. `task_for` takes that, and how many came before.

        Returns whether a quick loop may leave some of the next batches out.
        """
        if identity != self._pass or not self.active:
            return True
        self._drawn = count
        if self._channel:
            self._compare(self._channel, batch)
        if not self._channel and self.active and (self._reads_a_mount or self._is_seen_missing()):
            self._skip -= 1
            if self._skip < 0 and fork_budget.allows():
                self._predict(task_for(batch, count - 1))
        return bool(self._channel) and count > self._forked_at + _SETTLED

    def end_pass(self, identity: int, completed: bool) -> None:
        if not identity or identity != self._pass:
            return
        self._pass = 0
        self._listen(is_proved=self._confirmed > 0 or self._drawn == self._forked_at)
        self._drop_predictor(with_files=not completed)
        if "failure" in self._heard or (completed and self.active and self._reads_a_mount):
            self._say_why_not(self._heard.get("failure", "its first epoch was over too soon"))
        if self._is_loader_gone:
            self.end_loader()

    def end_loader(self) -> None:
        """Until now, a longer pass might have had better luck than those that were broken off."""
        self._is_loader_gone = True
        if self.active and self._reads_a_mount and self._drawn and not self._pass and self.is_ours():
            self._say_why_not("the loop left it too soon")

    def give_up(self, cause: Exception | str) -> None:
        if isinstance(cause, Exception) and sandbox.is_from_signal_handler(cause):
            raise cause
        self.active = False
        self._say_why_not(str(cause) if isinstance(cause, (str, OSError)) else repr(cause))
        with contextlib.suppress(Exception):
            self._drop_predictor(with_files=True)

    def _is_seen_missing(self) -> bool:
        """Nothing that it holds names a mount. So it looks, ever more rarely, for misses of ours as it loads."""
        loaded = self._drawn - self._in_flight
        if (self._drawn == 1 or (loaded > 0 and not loaded & (loaded - 1))) and fork_budget.allows():
            began = time.thread_time()
            is_first, self._misses = not self._misses or self._drawn == 1, self._misses or Logs()
            self._reads_a_mount = bool(self._misses.poll()) and not is_first
            fork_budget.spend(time.thread_time() - began)
        return self._reads_a_mount

    def _fork(self, after_fork: Callable[[], None]) -> Schedules | None:
        """Returns the predictor's schedules, in that, which must never go back to the script."""
        self._channel = channel = Channel()
        self._forked_at, self._confirmed = self._drawn, 0
        try:
            if hazard := "" if self._has_just_forked and self._drawn == 1 else sandbox.hazard():
                self.give_up(hazard)
            elif channel.fork(is_patient=not self._failures):
                signal.alarm(DEADLINE_SECONDS)
                after_fork()
                return Schedules(lambda root: channel.send("mount", root.mount_point), *self._publisher)
        except BaseException as error:
            if sandbox.is_inside:
                os._exit(0)
            if type(error) is not OSError:  # such as a signal handler's TimeoutError
                raise
            self._fail(str(error))
        return None

    def _predict(self, task: Task) -> None:
        if (schedules := self._fork(task.after_fork)) and self._channel:
            try:
                Predictor(task, schedules, self._channel, self._heard.get("lessons", {})).run()
            finally:
                os._exit(0)

    def _compare(self, channel: Channel, batch: Any) -> None:
        words = channel.words
        words[DRAWN] = number = self._drawn - self._forked_at
        if number < words[PREDICTED]:
            if words[number % RING] != fingerprint(batch):
                return self._fail("its sampler's order depends on what happens during the epoch")
            self._confirmed += 1
        has_ended, reason = not channel.is_running(), sandbox.REASONS.get(words[ENDING])
        self._listen(is_proved=self._confirmed > self._proof)
        if self._channel and reason:
            self._confirmed = 0
            self._say(f"stopped looking ahead: {reason}; the run goes on")
        if self._channel and has_ended and (number >= words[PREDICTED] or reason):
            self._fail(self._heard.get("failure", "its sampler can't run in a fork of this process"))

    def _listen(self, is_proved: bool) -> None:
        for kind, content in self._channel.messages() if self._channel else ():
            self._heard[kind] = content
            if kind == "mount" and content not in self.roots:
                self.roots[content] = Folder(content)
            elif kind == "warning":
                self._say(content)
            elif kind == "refuted":  # what it has published; another should take over
                self._heard.pop("method", None)
                self._drop_predictor(with_files=False)
            elif kind == "hopeless":  # another would fail in the same way
                self._has_spoken |= not self.roots  # then it was other code that read a mount
                self.give_up(content)
        if self._channel and is_proved and "method" in self._heard:
            self._failures = 0
            if not self._has_spoken:
                self._say(f"learned {self._heard['method']}")

    def _fail(self, reason: str) -> None:
        """A prediction that held for a while is replaced at once: an endless sampler has begun another epoch."""
        held = self._confirmed > self._proof
        self._listen(held)
        self._drop_predictor(with_files=not held)
        if not held:
            self._heard["failure"], self._failures = reason, self._failures + 1
            self._skip = 4**self._failures - 4
            if self._failures > 1:
                self._say_why_not(reason)

    def _drop_predictor(self, with_files: bool) -> None:
        channel, self._channel = self._channel, None
        if channel and self.is_ours():
            channel.stop()
            # The ranges always go: only the predictor could tell the mount that they have been read.
            for name in [self._name + RANGES] + [self._name] * with_files:
                withdraw(self.roots, self.rank, name, self._pid)

    def _say_why_not(self, reason: str) -> None:
        if not self._has_spoken:
            self._say(f"couldn't learn what it will read: {reason}; the run goes on")

    def _say(self, text: str) -> None:
        """Each line once for a dataset, however many loaders are made for it."""
        self._has_spoken, line = True, f"mdsfs: {self._title}: {text}\n"
        if os.environ.get("MDSFS_QUIET", "0") in ("", "0") and (self._dataset_id, line) not in _said:
            _said.add((self._dataset_id, line))
            with contextlib.suppress(Exception):  # stderr may be closed, or None
                sys.stderr.write(line)
                sys.stderr.flush()
