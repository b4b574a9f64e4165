"""Side effects of every kind, from Python and from C, on things that it makes itself. Each leaves a count."""

import contextlib
import ctypes
import fcntl
import mmap
import multiprocessing
import os
import signal
import socket
import sqlite3
import struct
import subprocess
import threading
from collections import Counter
from multiprocessing import shared_memory
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.shmat.restype = ctypes.c_void_p
SYS_MKDIRAT = {"x86_64": 258, "aarch64": 34}[os.uname().machine]
AT_FDCWD, IPC_RMID, IPC_NOWAIT, GETVAL = -100, 0, 0o4000, 12


def drain(read):
    total = 0
    with contextlib.suppress(BlockingIOError):
        while data := read(1 << 16):
            total += len(data)
    return total


class Effects:
    def __init__(self, folder):
        self.folder, self.process, self.counts = Path(folder), os.getpid(), Counter()
        self.servers = [socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX)]
        self.servers[1].bind(f"\0{folder[-90:]}")
        for server in self.servers:
            server.listen()
            threading.Thread(target=self.hand_out_tickets, args=[server], daemon=True).start()
        self.addresses = [server.getsockname() for server in self.servers]
        self.datagrams = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.datagrams.bind(("127.0.0.1", 0))
        self.datagram_address = self.datagrams.getsockname()
        self.pipe, self.event = os.pipe2(os.O_NONBLOCK), os.eventfd(0)
        os.mkfifo(self.folder / "fifo")
        self.fifo = os.open(self.folder / "fifo", os.O_RDWR | os.O_NONBLOCK)
        os.write(self.fifo, bytes(10_000))
        for name in "read", "mapped", "changed":
            (self.folder / name).write_bytes(bytes(4096))
        self.reader, self.log = open(self.folder / "read", "rb", 0), open(self.folder / "log", "w+b", 0)
        self.value, self.memory = multiprocessing.Value("q"), shared_memory.SharedMemory(create=True, size=8)
        self.segment, self.queue = LIBC.shmget(0, 8, 0o600), LIBC.msgget(0, 0o600)
        self.semaphore = LIBC.semget(0, 1, 0o600)
        self.attached = ctypes.c_int64.from_address(LIBC.shmat(self.segment, None, 0))
        LIBC.shmctl(self.segment, IPC_RMID, None)
        signal.signal(signal.SIGUSR2, lambda *_: self.counts.update(["signals"]))
        os.register_at_fork(after_in_child=lambda: self.log.closed or self.attempt(self.log.write, b"fork"))

    def hand_out_tickets(self, server):
        while True:
            with server.accept()[0] as client, contextlib.suppress(OSError):
                self.counts["tickets"] += 1
                client.send(struct.pack("q", self.counts["tickets"]))

    def attempt(self, effect, *arguments):
        """Only a fork may fail, and goes on to the next effect then."""
        try:
            return effect(*arguments)
        except Exception:
            if os.getpid() == self.process:
                raise

    def cause(self, index):
        """Returns a ticket."""
        for name in dir(self):
            if name.startswith("by_") and index % 8 == 0:
                self.attempt(getattr(self, name))
        return self.attempt(self.take_ticket_from_c)

    def take_ticket_from_c(self):
        fd, ticket = LIBC.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0), ctypes.c_int64()
        address = struct.pack("H", socket.AF_UNIX) + self.addresses[1]
        LIBC.connect(fd, address, len(address))
        LIBC.read(fd, ctypes.byref(ticket), 8)
        LIBC.close(fd)
        return ticket.value

    def by_tcp(self):
        with socket.create_connection(self.addresses[0]) as client:
            client.recv(8)

    def by_udp(self):
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.sendto(b"x", self.datagram_address)

    def by_inherited_descriptors(self):
        os.write(self.pipe[1], b"x")
        os.eventfd_write(self.event, 1)
        self.reader.read(1)
        self.log.write(b"x")

    def by_reading_a_fifo(self):
        with open(self.folder / "fifo", "rb", 0) as fifo:
            fifo.read(1)

    def by_inherited_memory(self):
        self.value.value += 1
        self.memory.buf[0] += 1
        self.attached.value += 1

    def by_attaching_memory(self):
        address = LIBC.shmat(self.segment, None, 0)
        assert address != ctypes.c_void_p(-1).value
        ctypes.c_int64.from_address(address).value += 1

    def by_mapping_files(self):
        for path in self.folder / "mapped", f"/dev/shm/{self.memory.name}":
            with mmap.mmap(fd := os.open(path, os.O_RDWR), 0) as mapped:
                mapped[1] += 1
            os.close(fd)

    def by_queue_and_semaphore(self):
        LIBC.msgsnd(self.queue, struct.pack("qb", 1, 0), 1, IPC_NOWAIT)
        LIBC.semop(self.semaphore, struct.pack("Hhh", 0, 1, 0), 1)

    def by_signal(self):
        os.kill(self.process, signal.SIGUSR2)

    def by_programs(self):
        os.system(f"echo >> {self.folder}/by-shell")
        subprocess.run(["mktemp", "-p", self.folder], stdout=subprocess.DEVNULL, check=True)

    def by_database(self):
        with contextlib.closing(sqlite3.connect(self.folder / "db", isolation_level=None)) as database:
            database.executescript(
                "pragma synchronous=0; create table if not exists t(x); insert into t values(1)"
            )

    def by_names(self):
        unique = f"{self.folder}/{os.urandom(8).hex()}".encode()
        LIBC.close(LIBC.open(unique + b".file", os.O_WRONLY | os.O_CREAT, 0o600))
        LIBC.syscall(SYS_MKDIRAT, AT_FDCWD, unique + b".folder", 0o700)
        LIBC.symlink(b"x", unique + b".link")
        LIBC.mkfifo(unique + b".fifo", 0o600)

    def by_changing_a_file(self):
        path = self.folder / "changed"
        info = path.stat()
        LIBC.truncate(bytes(path), ctypes.c_long(info.st_size + 1))
        os.utime(path, (0, self.counts["tickets"]))
        if os.getpid() != self.process:
            for change in (os.chmod, 0), (os.rename, f"{path}.moved"), (os.unlink,):
                self.attempt(change[0], path, *change[1:])

    def by_locking(self):
        """A fork would keep them."""
        fd = os.open(self.folder / "mapped", os.O_RDONLY)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(fd, fcntl.LOCK_SH)
        if os.getpid() == self.process:
            os.close(fd)

    def state(self):
        message = ctypes.create_string_buffer(16)
        messages = sum(1 for _ in iter(lambda: LIBC.msgrcv(self.queue, message, 1, 0, IPC_NOWAIT), -1))
        with contextlib.closing(sqlite3.connect(self.folder / "db")) as database:
            rows = database.execute("select count(*) from t").fetchone()
        changed = (self.folder / "changed").stat()
        state = [
            *sorted(self.counts.items()),
            *(drain(self.datagrams.recv), os.eventfd_read(self.event), self.reader.tell(), self.log.tell()),
            *(drain(lambda size, fd=fd: os.read(fd, size)) for fd in (self.pipe[0], self.fifo)),
            *(self.value.value, bytes(self.memory.buf), self.attached.value),
            *(messages, LIBC.semctl(self.semaphore, 0, GETVAL), rows, len(os.listdir(self.folder))),
            *((self.folder / name).read_bytes()[:99] for name in ("mapped", "by-shell")),
            *(changed.st_size, changed.st_mode, changed.st_mtime),
        ]
        LIBC.msgctl(self.queue, IPC_RMID, None)
        LIBC.semctl(self.semaphore, 0, IPC_RMID)
        self.memory.unlink()
        self.log.close()
        assert all(state), state
        return state
