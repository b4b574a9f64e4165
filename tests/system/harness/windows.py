"""Commands that draw on a terminal."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import termios


class Window(contextlib.AbstractContextManager):
    """A command on a pseudo-terminal."""

    def __init__(self, *command, **variables):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        variables = {**os.environ, "TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": "", **variables}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=variables, **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def until(self, text):
        """What it writes from now until `text` appears."""
        output = b""
        while text.encode() not in output:
            assert select.select([self.master], [], [], 30)[0], f"no {text!r} in {output!r}"
            output += os.read(self.master, 65536)
        return output.decode(errors="replace")

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)
