"""How long the training loop waits for its batches, against how long it computes, for `mdsfs stats`."""

from __future__ import annotations

from time import perf_counter_ns

from .watch import Watch

_REPORT_EVERY_NS = 250_000_000


class Waits:
    """One for all loaders, so that a validation loop inside the training loop doesn't count as computing."""

    def __init__(self) -> None:
        self.returned = self._next_report = 0  # when the loop last got a batch, or heard that there is none
        self._batches = self._waited = self._computed = 0

    def add(self, watch: Watch, asked: int, is_first: bool, batches: int) -> None:
        """The loop asked for a batch at `asked`, and has its answer now."""
        if not is_first and 0 < self.returned < asked:
            self._computed += asked - self.returned
        self.returned = now = perf_counter_ns()
        self._batches += batches
        self._waited += (now - asked) * batches
        if now >= self._next_report:
            self._next_report = now + _REPORT_EVERY_NS
            self.report(watch)

    def report(self, watch: Watch) -> None:
        if (self._batches or self._computed) and watch.roots:
            for root in list(watch.roots.values()):
                root.report_batches(watch.rank, self._batches, self._waited, self._computed)
            self._batches = self._waited = self._computed = 0
