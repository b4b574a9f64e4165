"""How long the training loop waits for its batches, against how long it computes, for `mdsfs stats`."""

from __future__ import annotations

from time import perf_counter_ns

from .watch import Watch

_REPORT_EVERY_NS = 250_000_000


class Waits:
    """One for all loaders, so that a validation loop inside the training loop doesn't count as computing."""

    def __init__(self) -> None:
        self._batches = self._waited = self._computed = 0
        self._returned = 0  # when the loop last got a batch; 0 between loops
        self._next_report = 0

    def add(self, watch: Watch, asked: int, first: bool) -> None:
        """The loop asked for a batch at `asked`, and has it now."""
        if not first and 0 < self._returned < asked:
            self._computed += asked - self._returned
        self._returned = now = perf_counter_ns()
        self._batches += 1
        self._waited += now - asked
        if now >= self._next_report:
            self._next_report = now + _REPORT_EVERY_NS
            self.report(watch)

    def pause(self, now: int) -> None:
        """The loop has stopped computing."""
        if 0 < self._returned < now:
            self._computed += now - self._returned
        self._returned = 0

    def report(self, watch: Watch) -> None:
        roots = list(watch.roots.values())
        if (self._batches or self._computed) and roots:
            for root in roots:
                root.report_batches(watch.rank, self._batches, self._waited, self._computed)
            self._batches = self._waited = self._computed = 0
