"""model.py SERVED LOCAL SEED STEPS KILLS: does the same random things to two folders, and fails where they differ.

Meanwhile a thread kills the mount's server, KILLS times.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import random
import signal
import stat
import sys
import threading
import time

NAMES = ["a", "b", "c", "d", "long" * 10]


def describe(info):
    return stat.S_IFMT(info.st_mode) if stat.S_ISLNK(info.st_mode) else info.st_mode, (
        None if stat.S_ISDIR(info.st_mode) else info.st_size
    )


def contents(root):
    found = {}
    for entry in os.scandir(root):
        if entry.is_symlink():
            inside = os.readlink(entry)
        elif entry.is_dir():
            inside = contents(entry.path)
        else:
            with open(entry, "rb") as file:
                inside = file.read()
        assert entry.name not in found
        found[entry.name] = describe(entry.stat(follow_symlinks=False)), inside
    return found


class Side:
    """Each operation takes two paths, a number and some bytes, and uses what it needs of them."""

    def __init__(self, root):
        self.root, self.held = os.path.abspath(root), []

    @contextlib.contextmanager
    def opened(self, path, flags):
        fd = os.open(path, flags, 0o640)
        try:
            yield fd
        finally:
            os.close(fd)

    def read(self, path, *_):
        with open(path, "rb") as file:
            assert os.path.samestat(os.fstat(file.fileno()), os.stat(path))
            return file.read()

    def replace(self, path, _other, _number, data):
        with open(path, "wb") as file:
            file.write(data)

    def create(self, path, _other, _number, data):
        with self.opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            os.write(fd, data)
            os.fsync(fd)

    def append(self, path, _other, _number, data):
        with open(path, "ab") as file:
            file.write(data)
            return file.tell()

    def update(self, path, _other, number, data):
        with self.opened(path, os.O_RDWR) as fd:
            before = os.read(fd, number)
            if number % 3 == 0:
                fcntl.lockf(fd, fcntl.LOCK_EX)
            os.write(fd, data)
            return before, os.lseek(fd, 0, os.SEEK_CUR), os.fstat(fd).st_size, os.pread(fd, 9999, 0)

    def map(self, path, _other, number, data):
        with self.opened(path, os.O_RDWR) as fd:
            if size := os.fstat(fd).st_size:
                with mmap.mmap(fd, 0) as mapped:
                    before = mapped[:]
                    mapped[number % size] = data[0]
                    mapped.flush()
                    return before, mapped[:], os.pread(fd, size, 0)

    def truncate(self, path, _other, number, _data):
        if number % 2:
            return os.truncate(path, number)
        with self.opened(path, os.O_WRONLY) as fd:
            os.ftruncate(fd, number)

    def hold(self, path, _other, _number, data):
        self.held.append(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        os.write(self.held[-1], data)
        if len(self.held) > 3:
            os.close(self.held.pop(0))

    def use_held(self, _path, _other, number, data):
        for fd in self.held:
            os.pwrite(fd, data, number)
        return [(os.pread(fd, 99999, 0), describe(os.fstat(fd))) for fd in self.held]

    def rename(self, path, other, *_):
        os.rename(path, other)

    def unlink(self, path, *_):
        os.unlink(path)

    def mkdir(self, path, *_):
        os.mkdir(path, 0o750)

    def rmdir(self, path, *_):
        os.rmdir(path)

    def symlink(self, path, _other, number, _data):
        """Links lead only down, so that a renamed one can't lead out of the root."""
        os.symlink(["a", "b/c", "./d", "c/a"][number % 4], path)

    def chmod(self, path, _other, number, _data):
        os.chmod(path, 0o700 | number & 0o77)

    def utime(self, path, _other, number, _data):
        os.utime(path, ns=(1, number * 1_000_003))
        return os.stat(path).st_mtime_ns

    def stat(self, path, *_):
        return describe(os.lstat(path)), describe(os.stat(path)), os.path.realpath(path)[len(self.root) :]

    def list(self, path, *_):
        return sorted(os.listdir(path))

    def within(self, path, _other, number, data):
        name = NAMES[number % len(NAMES)]
        with self.opened(path, os.O_DIRECTORY) as folder:
            if number % 2:
                os.unlink(name, dir_fd=folder)
            else:
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644, dir_fd=folder))
            os.fsync(folder)
            return sorted(os.listdir(folder)), describe(os.fstat(folder))

    def do(self, operation, path, other, number, data):
        os.chdir(self.root)
        base = self.root if number % 5 else "."
        try:
            return getattr(self, operation)(f"{base}/{path}", f"{base}/{other}", number, data)
        except OSError as error:
            return errno.errorcode[error.errno]


OPERATIONS = (
    "read replace create append update update map truncate hold use_held rename rename rename unlink unlink "
    "mkdir mkdir rmdir rmdir symlink chmod utime stat list within"
).split()


def choose_path(generator, local):
    """Mostly what is there, or could be."""
    parts = []
    while True:
        there = sorted(os.listdir(os.path.join(local, *parts)))
        parts.append(generator.choice(there if there and generator.random() < 0.75 else NAMES))
        if len(parts) > 3 or not os.path.isdir(os.path.join(local, *parts)) or generator.random() < 0.25:
            return "/".join(parts + ["a"] * (generator.random() < 0.03))


def kill_servers(root, due, count):
    killed = set()
    for _ in range(count):
        due.acquire()
        time.sleep(random.random() / 500)
        while (pid := int(os.getxattr(root, "user.mdsfs.pid"))) in killed:
            time.sleep(0.002)
        killed.add(pid)
        os.kill(pid, signal.SIGKILL)


def main():
    served, local = Side(sys.argv[1]), Side(sys.argv[2])
    seed, steps, kills = map(int, sys.argv[3:])
    generator, due, done = random.Random(seed), threading.Semaphore(0), []
    killer = threading.Thread(target=kill_servers, args=(served.root, due, kills), daemon=True)
    killer.start()
    assert contents(served.root) == contents(local.root), "they differ at the start"
    for step in range(steps):
        if kills and step % (steps // kills) == 0:
            due.release()
        paths = choose_path(generator, local.root), choose_path(generator, local.root)
        call = generator.choice(OPERATIONS), *paths, generator.randrange(6000)
        data = generator.randbytes(generator.choice([1, 100, 5000]))
        ours, theirs = served.do(*call, data), local.do(*call, data)
        done.append((call, theirs if isinstance(theirs, str) else ""))
        assert ours == theirs, f"step {step}: {ours!r:.300} isn't {theirs!r:.300} after {done[-12:]}"
    killer.join()
    assert contents(served.root) == contents(local.root), "they differ at the end"
    print(sum(not failure for _, failure in done))


if __name__ == "__main__":
    main()
