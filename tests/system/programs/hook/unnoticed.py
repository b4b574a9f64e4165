"""Forks a predictor beside a library with fork handlers, and looks for what a script could notice of that."""

import concurrent.futures
import ctypes
import os
import signal
import sys
import threading
import time

from mdsfs._hook import channel, sandbox

library, signals, local = ctypes.CDLL(sys.argv[1]), [], threading.local()
signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))


def start(life):
    predictor, local.thread = channel.Channel(), threading.get_ident()
    if predictor.fork(is_patient=False):
        predictor.send(local.thread == threading.get_ident(), ctypes.c_int.in_dll(library, "in_child").value)
        time.sleep(0.1)
        os._exit(life())
    return predictor


def finish(predictor):
    while predictor.is_running():
        assert library.usleep(10_000) == 0, "a call was interrupted"
    assert [*predictor.messages()] == [(True, 1)]
    return predictor.exit_reason()


assert finish(start(lambda: 0)) == finish(start(os.abort)) == ""
with concurrent.futures.ThreadPoolExecutor() as pool:
    outlives_its_thread = pool.submit(start, lambda: next(iter(sandbox.REASONS))).result()
assert "memory" in finish(outlives_its_thread)
start(signal.pause).stop()
assert library.usleep(200_000) == 0 and not signals

# The script's own children are heard of, also if it takes their signals by waiting.
running = start(signal.pause)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
child = os.posix_spawn("/bin/true", ["true"], {})
time.sleep(0.1)
assert signal.sigtimedwait([signal.SIGCHLD], 30).si_pid == child
assert library.can_its_thread_fork()
