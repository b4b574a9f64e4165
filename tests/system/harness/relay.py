"""A link with a delay, which can be cut: bench/relay.c."""

import subprocess
from typing import NamedTuple

from .commands import Closing
from .places import RELAY


class Counts(NamedTuple):
    bytes_up: int
    bytes_down: int  # from the server
    connections: int


class Relay(Closing):
    """Connections to self.port reach `target_port`. `bandwidth` is in bytes a second, for all together.

    `listener` is a socket to accept them from, in place of a new one.
    """

    def __init__(self, target_port, rtt_ms=0, bandwidth=0, listener=None):
        given = [listener.fileno()] if listener else []
        if listener:
            listener.setblocking(False)
        self._process = subprocess.Popen(
            [RELAY, str(target_port), str(rtt_ms), str(bandwidth), *map(str, given)],
            pass_fds=given,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self.port = int(self._process.stdout.readline())

    def _ask(self, command):
        print(command, file=self._process.stdin, flush=True)
        return Counts(*map(int, self._process.stdout.readline().split()))

    def counts(self):
        return self._ask("counts")

    def jitter(self, mean_ms, tail_share=0, tail_ms=0):
        """Holds each request up by an exponential delay, or that share of them by `tail_ms`."""
        self._ask(f"jitter {mean_ms} {tail_share} {tail_ms}")

    def drop(self):
        """Resets every connection. New ones work."""
        self._ask("drop")

    def cut(self):
        """Resets every connection, and each new one until resume()."""
        self._ask("cut")

    def silence(self):
        """Moves nothing until resume(), and tells neither end."""
        self._ask("silence")

    def resume(self):
        self._ask("resume")

    def close(self):
        self._process.kill()
        self._process.communicate()
