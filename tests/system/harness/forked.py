"""Python scripts that start with torch already imported, which saves seconds each time."""

import multiprocessing
import os
import runpy
import subprocess
import sys

from .commands import wait_for

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torchvision"])


def _run_script(arguments, outputs, env, cwd):
    os.setsid()
    for fd, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), fd)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    multiprocessing.set_start_method("fork", force=True)
    sys.argv = arguments
    sys.path.insert(0, os.path.dirname(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


class ForkedScript:
    """As much of subprocess.Popen as Process needs, for a script and its arguments."""

    def __init__(self, arguments, stdout, stderr, env, cwd):
        outputs = [f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in (stdout, stderr)]
        self._process = _CONTEXT.Process(target=_run_script, args=(arguments, outputs, env, cwd))
        self._process.start()
        self.args, self.pid = arguments, self._process.pid
        wait_for(lambda: self.poll() is not None or os.getsid(self.pid) == self.pid, "the script to start")

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()
