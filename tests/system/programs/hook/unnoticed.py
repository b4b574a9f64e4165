"""Forks a predictor beside a library with fork handlers, and looks for what a script could notice of that."""

import concurrent.futures
import ctypes
import errno
import mmap
import os
import signal
import sys
import threading
import time

from mdsfs._hook import channel, sandbox

library, signals, local = ctypes.CDLL(sys.argv[1]), [], threading.local()
if sys.argv[2] != "gvisor":  # which offers the signal to the main thread, whoever forked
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


def end_threads_in_a_rehearser():
    """So many that libc unmaps the stacks that it has kept, the forking thread's among them."""
    if child := sandbox.fork([]):
        return errno.ENOSYS if os.waitpid(child, 0)[1] else 0
    threads = [threading.Thread(target=time.sleep, args=[0.05 + 0.01 * n]) for n in range(24)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    time.sleep(0.05)
    return 0


assert finish(start(end_threads_in_a_rehearser)) == ""
assert finish(start(lambda: 0)) == finish(start(os.abort)) == ""
with concurrent.futures.ThreadPoolExecutor() as pool:
    outlives_its_thread = pool.submit(start, lambda: next(iter(sandbox.REASONS))).result()
assert "memory" in finish(outlives_its_thread)
start(signal.pause).stop()
assert library.usleep(200_000) == 0 and not signals

# A line of /proc/self/maps may be longer than any path. What follows it is still cut off.
os.chdir(os.path.dirname(sys.argv[1]))
for _ in range(20):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
with open("file", "w+b") as file:
    file.truncate(1)
    shared = [mmap.mmap(file.fileno(), 1) for _ in range(2)]
finish(start(lambda: shared[0].write_byte(1) or shared[1].write_byte(1) or 0))
assert shared[0][0] == 0

# The script's own children are heard of, also if it takes their signals by waiting.
running = start(signal.pause)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
child = os.posix_spawn("/bin/true", ["true"], {})
time.sleep(0.1)
assert signal.sigtimedwait([signal.SIGCHLD], 30).si_pid == child
assert library.can_its_thread_fork()

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
began = time.monotonic()
assert finish(start(lambda: 0)) == "" and time.monotonic() < began + 9, "its end went unseen"

threading.stack_size(max(32 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(start, lambda: 0).result()
