"""Reads FOLDER, none of which is cached, and checks what becomes of the library's connection to the server."""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path

folder, reference = map(Path, sys.argv[1:])
files = {path.relative_to(reference): path.read_bytes() for path in reference.rglob("*.bin")}


def sockets():
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if fd > 2 and (link := os.readlink(f"/proc/self/fd/{fd}")).startswith("socket:"):
                found[fd] = link
    return found


def read_all(reverse=False):
    """Returns the one socket that is open afterwards."""
    lowest = os.dup(0)
    os.close(lowest)
    for name in sorted(files, reverse=reverse):
        with open(folder / name, "rb") as file:
            assert (file.fileno(), file.read()) == (lowest, files[name]), name
    (kept,) = sockets().items()
    return kept


first = read_all()
assert read_all() == first and not os.get_inheritable(first[0])

if (child := os.fork()) == 0:
    os._exit(read_all(reverse=True) == first)
assert read_all() == first
assert os.waitpid(child, 0)[1] == 0, "the child used its parent's connection"

os.closerange(3, 1024)
number, link = read_all()
assert link != first[1]

os.kill(json.loads(os.getxattr(folder, "user.mdsfs.stats"))["pid"], signal.SIGKILL)
number, later = read_all()
assert later != link

# The program takes the number for a socket of its own, which must stay open and get nothing.
ours, theirs = socket.socketpair()
os.dup2(ours.fileno(), number)
for name, data in files.items():
    assert (folder / name).read_bytes() == data, name
os.write(number, b"ours")
assert theirs.recv(100) == b"ours"
print(len(files))
