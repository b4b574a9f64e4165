"""Ends predictors in every way, and looks for what a script could notice of that."""

import concurrent.futures
import ctypes
import mmap
import os
import signal
import threading
import time
from pathlib import Path

from mdsfs._hook.channel import ENDING, Channel

LIBC, signals = ctypes.CDLL(None), []
signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))


def start(life):
    predictor = Channel()
    if predictor.fork(is_patient=False):
        life()
        os._exit(0)
    return predictor


def finish(predictor):
    while predictor.is_running():
        assert LIBC.usleep(10_000) == 0, "a call was interrupted"
    assert not predictor.exit_reason()


def run_out_of_time():
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    time.sleep(60)


def exit_on_a_thread():
    threading.Thread(target=os._exit, args=[12]).start()
    time.sleep(60)


for life in int, os.abort, lambda: ctypes.string_at(8), run_out_of_time, exit_on_a_thread:
    finish(start(life))
for _ in range(20):
    start(signal.pause).stop()
assert LIBC.usleep(100_000) == 0 and not signals

# It gives its memory back without waiting for the next batch.
retired = start(int)
while Path(f"/proc/{retired._pids[0]}/comm").read_text() != "sleep\n":
    time.sleep(0.01)
assert retired.words[ENDING] == 0
finish(retired)

# A line of /proc/self/maps may be longer than any path. What follows it is still cut off.
for _ in range(20):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
with open("file", "w+b") as file:
    file.truncate(1)
    shared = [mmap.mmap(file.fileno(), 1) for _ in range(2)]
finish(start(lambda: shared[0].write_byte(1) or shared[1].write_byte(1) or 0))
assert shared[0][0] == 0

# The script hears of its own children, and only of those, also if it takes their signals by waiting.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
finish(start(int))
assert not signal.sigpending()
child = os.posix_spawn("/bin/true", ["true"], {})
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
finish(start(int))
assert signal.sigpending() == {signal.SIGCHLD} and os.wait() == (child, 0)

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
finish(start(int))
threading.stack_size(max(32 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(lambda: finish(start(int))).result()
