"""Ends predictors in every way, and looks for what a script could notice of that. Runs the case named."""

import concurrent.futures
import contextlib
import ctypes
import mmap
import os
import signal
import sys
import threading
import time
from pathlib import Path

from mdsfs._hook import sandbox
from mdsfs._hook.channel import ENDING, Channel

PR_SET_CHILD_SUBREAPER = 36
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
    assert predictor.words[ENDING] == 0


def run_out_of_time():
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    time.sleep(60)


def exit_on_a_thread():
    threading.Thread(target=os._exit, args=[12]).start()
    time.sleep(60)


def retired():
    predictor = start(signal.pause)
    os.kill(predictor._pids[0], signal.SIGALRM)
    while Path(f"/proc/{predictor._pids[0]}/comm").read_text() != "sleep\n":
        time.sleep(0.01)
    return predictor


def assert_quiet():
    assert LIBC.usleep(100_000) == 0 and not signals


def ended_child():
    child = os.posix_spawn("/bin/true", ["true"], {})
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    return child


def every_ending():
    for life in int, os.abort, lambda: ctypes.string_at(8), run_out_of_time, exit_on_a_thread:
        finish(start(life))
    for _ in range(20):
        start(signal.pause).stop()
    assert_quiet()


def holds_nothing():
    """It gives its memory and files back without waiting for the next batch."""
    with open("labels", "w+"):
        predictor = retired()
    assert predictor.words[ENDING] == 0
    for fd in Path(f"/proc/{predictor._pids[0]}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the loader's, as sleep starts
            assert "labels" not in os.readlink(fd)
    finish(predictor)


def long_path():
    """A line of /proc/self/maps may be longer than any path. What follows it is still cut off."""
    for _ in range(20):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)
    with open("file", "w+b") as file:
        file.truncate(1)
        shared = [mmap.mmap(file.fileno(), 1) for _ in range(2)]
    finish(start(lambda: shared[0].write_byte(1) or shared[1].write_byte(1) or 0))
    assert shared[0][0] == 0


def own_children():
    """The script hears of those, and only of those, also if it takes their signals by waiting."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    finish(start(int))
    assert not signal.sigpending()
    child = ended_child()
    finish(start(int))
    assert signal.sigtimedwait([signal.SIGCHLD], 0).si_pid == child and os.wait() == (child, 0)


def child_ends_meanwhile():
    for _ in range(20):
        predictor, child = start(signal.pause), os.posix_spawn("/bin/true", ["true"], {})
        predictor.stop()
        os.waitpid(child, 0)
        deadline = time.monotonic() + 30
        while not signals:
            assert time.monotonic() < deadline, "its signal was lost"
            time.sleep(0.001)
        time.sleep(0.01)
        signals.clear()


def unreaped_child():
    """Such as that of a Popen which nobody waits for."""
    ended_child()
    time.sleep(0.1)
    signals.clear()
    finish(start(int))
    assert_quiet()


def thread_ends():
    kept = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: kept.extend([start(signal.pause), retired()])).result()
    assert_quiet()
    assert not any(predictor.is_running() for predictor in kept)


def adopts_orphans():
    """As a container's first process does. Each predictor leaves a rehearser."""
    LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # which gVisor may refuse
    finish(start(lambda: sandbox.fork([]) or signal.pause()))
    running = start(lambda: (sandbox.fork([]), signal.pause()))
    time.sleep(0.2)
    running.stop()
    assert_quiet()
    with contextlib.suppress(ChildProcessError):
        raise AssertionError(f"a child is left: {os.wait()}")


def signalled():
    """As Slurm warns every process of a job."""
    for number in signal.SIGUSR1, signal.SIGTERM, signal.SIGINT:
        predictor = start(signal.pause)
        os.kill(predictor._pids[0], number)
        finish(predictor)
    assert_quiet()


def ignored():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    finish(start(int))
    with contextlib.suppress(ChildProcessError):
        raise AssertionError(f"it is no longer ignored: {ended_child()}")


def small_stack():
    threading.stack_size(max(32 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(lambda: finish(start(int))).result()


globals()[sys.argv[1]]()
