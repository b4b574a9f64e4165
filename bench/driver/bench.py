"""What a suite is handed: its settings, servers that end with it, and its table of results."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from pathlib import Path

import harness

from . import datasets
from .results import Series, Table
from .training import local_with_gpu


class Skipped(Exception):
    """Raised by a suite that can't run here, with the reason."""


def timed(function, *arguments, **settings):
    """The seconds that a call takes."""
    began = time.perf_counter()
    function(*arguments, **settings)
    return time.perf_counter() - began


class Link(harness.SshClient):
    """An SSH server as seen through a relay."""

    def __init__(self, sshd, relay):
        super().__init__(sshd.client(via=relay).config)
        self.sshd, self.relay = sshd, relay

    def mount(self, folder, *options):
        """A harness.Mount of the server's `folder`, with an empty cache."""
        return harness.Mount(self.source(folder), *self.options, *options)


class Bench(contextlib.ExitStack):
    def __init__(self, name, scale=1, repeats=1, peer_seconds=4, output=None, rows=None):
        super().__init__()
        self.scale, self.repeats, self.peer_seconds, self.output = scale, repeats, peer_seconds, output
        self._rows = rows and rows.split(",")
        self.table = Table(name, {"scale": scale, "repeats": repeats})
        self.sandbox = self.enter_context(harness.Sandbox())

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def chosen(self, rows):
        """Those of a suite's named rows that were asked for."""
        for name in set(self._rows or ()) - set(rows):
            raise ValueError(f"no row is named {name}; there are {', '.join(rows)}")
        return self._rows or list(rows)

    def photos(self, count=2000):
        return datasets.photos(self.scaled(count))

    def pngs(self, count=20_000):
        return datasets.fashion_mnist(self.scaled(count))

    def require(self, *programs):
        for program in programs:
            if not shutil.which(program):
                raise Skipped(f"needs {program}")

    @contextlib.contextmanager
    def scratch(self):
        """An empty folder, on the same disk as the mounts' caches."""
        with tempfile.TemporaryDirectory(prefix="mdsfs-bench-") as folder:
            yield Path(folder)

    @functools.cached_property
    def sshd(self):
        return self.enter_context(harness.Sshd())

    def relay(self, port, rtt_ms, bandwidth=0):
        return self.enter_context(harness.Relay(port, rtt_ms, bandwidth))

    def link(self, rtt_ms, bandwidth=0, sshd=None):
        sshd = sshd or self.sshd
        return Link(sshd, self.relay(sshd.port, rtt_ms, bandwidth))

    def local_with_gpu(self, dataset):
        """Images a second from warm local disk with train(gpu=True), as a Series that suites share."""
        return local_with_gpu(dataset, self.repeats)

    def measure(self, contenders, repeats=None):
        """Calls each function of {name: function} in turn, and again for each repeat, starting one further on.

        Returns {name: Series} where a function returns a number, {name: {key: Series}} where it returns a dict.
        """
        names = list(contenders)
        results = {name: [] for name in names}
        for repeat in range(repeats or self.repeats):
            first = repeat % len(names)
            for name in names[first:] + names[:first]:
                os.sync()  # nobody pays for the last one's writes
                began = time.monotonic()
                results[name].append(contenders[name]())
                print(f"   {name}: {time.monotonic() - began:.1f} s", flush=True)
        return {name: _as_series(values) for name, values in results.items()}

    def row(self, label, values, unit="×", at_least=None, at_most=None, note=""):
        """Adds a Series or a number to the table. Its median is held against the target."""
        self.table.add(label, values, unit, at_least, at_most, note)

    def plot_path(self, name):
        return self.output / f"{self.table.name}-{name}.png"


def _as_series(results):
    if isinstance(results[0], dict):
        return {key: Series(result[key] for result in results) for key in results[0]}
    return Series(results)
