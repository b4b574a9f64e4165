"""Ports on loopback, and the processes that servers leave in their wake."""

import contextlib
import os
import random
import signal
import socket
from pathlib import Path


def free_port():
    """A port below those that Linux hands to clients, so that none takes it while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def process_ids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(ancestor):
    """The ids of a process's children, their children, and so on."""
    children = {}
    for pid in process_ids():
        with contextlib.suppress(OSError, IndexError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(pid)
    found = list(children.get(ancestor, []))
    for pid in found:
        found += children.get(pid, [])
    return found


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def kill_all(pids, number=signal.SIGKILL):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def suspended(pids):
    kill_all(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        kill_all(pids, signal.SIGCONT)
