"""sharing.py DATASET CHANGES FRONT MDSFS: what programs that share files rely on. Prints each case's name and "ok", or why not.

Each case has files of the source to itself, named after it.
"""

import ctypes
import errno
import fcntl
import glob
import mmap
import os
import shutil
import signal
import stat
import struct
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

CASES = []
LARGE = (64 << 20) + 1  # the least that isn't copied when it is opened
AT_FDCWD, NOREPLACE = -100, 1
libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = libc.mmap.restype = ctypes.c_void_p
HERE = os.path.dirname(os.path.abspath(__file__))


def case(function):
    CASES.append(function)
    return function


def is_copied(name):
    return bool(glob.glob(f"{sys.argv[2]}/*/files/{name}"))


def in_child(function):
    """Starts it, and returns a function that waits for it to succeed."""
    if (pid := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def finish():
        assert os.waitpid(pid, 0)[1] == 0

    return finish


def is_refused(name, lock):
    def attempt():
        with open(name, "r+b") as file:
            try:
                lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return
        os._exit(2)

    try:
        in_child(attempt)()
    except AssertionError:
        return False
    return True


@case
def a_file_is_copied_at_its_first_write(name):
    with open(name, "r+b", buffering=0) as file:
        original = file.read()
        assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
        assert not is_copied(name)
        file.seek(5)
        file.write(b"new")
        assert is_copied(name) and file.read(4) == original[8:12]
    assert Path(name).read_bytes() == original[:5] + b"new" + original[8:]


@case
def a_mapping_is_copied_at_its_first_write(name):
    with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        reading = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        original = mapped[:]
        assert reading[:] == original and not is_copied(name)
        os.pwrite(file.fileno(), b"new", LARGE - 3)
        assert reading[-3:] == b"new"
        mapped[:3] = b"new"

        def answer():
            with open(name, "r+b") as again, mmap.mmap(again.fileno(), 0) as shared:
                shared[3:6] = shared[:3]

        in_child(answer)()
        assert mapped[3:6] == b"new"
    assert Path(name).read_bytes() == b"newnew" + original[6:-3] + b"new"


@case
def lmdb_can_open_a_file_that_another_has_mapped(name):
    def open_to_read():
        first, second = os.open(name, os.O_RDWR | os.O_CREAT), os.open(name, os.O_WRONLY | os.O_DSYNC)
        assert os.pread(first, 8, 0) == mmap.mmap(first, 0, prot=mmap.PROT_READ)[:8] == original
        try:
            os.pwrite(second, b"new", 0)
        except OSError as error:
            assert error.errno == errno.EBUSY
        else:
            assert sys.argv[3] != "preload"

    with open(name, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        original = mapped[:8]
        in_child(open_to_read)()
        assert (
            mapped[:8]
            == os.pread(file.fileno(), 8, 0)
            == (b"new" + original[3:] if is_copied(name) else original)
        )


@case
def a_file_that_is_opened_as_lmdb_does_is_copied_at_its_first_write(name):
    first = os.open(name, os.O_RDWR | os.O_CREAT)
    mapped = mmap.mmap(first, 0, prot=mmap.PROT_READ)
    second = os.open(name, os.O_WRONLY | os.O_DSYNC)
    assert mapped[:3] == b"\0\1\2" and not is_copied(name)
    os.pwrite(second, b"new", 0)
    assert mapped[:3] == os.pread(first, 3, 0) == b"new"


@case
def a_stream_is_copied_at_its_first_write(name):
    stream, start = ctypes.c_void_p(libc.fopen(name.encode(), b"r+")), ctypes.create_string_buffer(4)
    original = Path(name).read_bytes()
    assert libc.fread(start, 1, 4, stream) == 4 and start.raw == original[:4] and not is_copied(name)
    assert libc.fseek(stream, 6, 0) == 0 and libc.fputs(b"new", stream) >= 0 and libc.fclose(stream) == 0
    assert Path(name).read_bytes() == original[:6] + b"new" + original[9:]


@case
def an_open_file_shows_what_another_process_writes(name):
    def write():
        with open(name, "r+b") as other:
            other.write(b"new")

    with open(name, "r+b", buffering=0) as file:
        assert file.read(3) != b"new"
        in_child(write)()
        assert os.pread(file.fileno(), 3, 0) == b"new"


@case
def an_open_file_is_not_the_one_that_replaces_it(name):
    Path(f"{name}.temporary").write_bytes(b"the new one")
    for path in name, f"{name}.removed":
        original = Path(path).read_bytes()
        with open(path, "r+b", buffering=0) as file:
            if path == name:
                os.replace(f"{name}.temporary", path)
            else:
                os.remove(path)
                Path(path).write_bytes(b"the new one")
            assert file.read() == original
            os.pwrite(file.fileno(), b"old", 0)
        assert Path(path).read_bytes() == b"the new one"


@case
def locks_keep_others_out(name):
    for kind, lock in ("flock", fcntl.flock), ("fcntl", fcntl.lockf):
        Path(f"{name}.new").touch()
        for path in f"{name}.{kind}", f"{name}.new":
            with open(path, "r+b", buffering=0) as file:
                lock(file, fcntl.LOCK_SH)
                assert is_refused(path, lock)
                file.write(b"the lock outlasts the copy")
                assert is_refused(path, lock)
                lock(file, fcntl.LOCK_UN)
                assert not is_refused(path, lock)


@case
def flags_and_locks_last_when_a_file_is_copied(name):
    with open(name, "r+b", buffering=0) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        for i in range(40):
            fcntl.lockf(file, fcntl.LOCK_SH, 1, 2 * i)
        assert not is_copied(name)
        file.write(b"end")
        assert os.pread(file.fileno(), 9, LARGE) == b"end" and os.pread(file.fileno(), 1, 0) == b"\0"
        assert is_refused(name, lambda other, how: fcntl.lockf(other, how, 1, 78))
        assert not is_refused(name, lambda other, how: fcntl.lockf(other, how, 1, 79))


@case
def a_write_through_a_mapping_is_refused_with_no_fuse_until_the_file_is_copied(name):
    def write():
        with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:3] = b"new"
            with open(name, "rb") as reader:
                os._exit(reader.read(3) != b"new")

    def outcome():
        return os.waitstatus_to_exitcode(os.waitpid(os.fork() or write(), 0)[1])

    if sys.argv[3] == "preload":
        assert outcome() == -signal.SIGSEGV and not is_copied(name)
        subprocess.run([sys.argv[4], "changes", "copy", name], check=True)
    assert outcome() == 0


@case
def a_position_that_is_shared_stays_so_or_the_file_is_not_copied(name):
    with open(name, "r+b", buffering=0) as file:
        child = subprocess.run(["sh", "-c", "echo a"], stdout=file, stderr=subprocess.DEVNULL)
        assert (child.returncode != 0) == (sys.argv[3] == "preload") == (not is_copied(name))
        file.write(b"b")
        assert os.pread(file.fileno(), 3, 0) == (b"b\1\2" if child.returncode else b"a\nb")


@case
def a_file_that_another_has_mapped_is_copied_only_if_that_stays_true(name):
    def write():
        with open(name, "r+b", buffering=0) as other:
            try:
                other.write(b"new")
            except OSError as error:
                assert (error.errno, sys.argv[3]) == (errno.EBUSY, "preload")

    with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        assert mapped[0] == 0
        in_child(write)()
        assert (
            mapped[:3] == (b"\0\1\2" if sys.argv[3] == "preload" else b"new") == os.pread(file.fileno(), 3, 0)
        )


@case
def a_reader_sees_the_first_write(name):
    with open(name, "rb", buffering=0) as reader:
        assert reader.read(2) == b"\0\1"
        in_child(lambda: Path(name).write_bytes(b"a new text"))()
        assert reader.read() == b"new text" and os.path.samestat(os.fstat(reader.fileno()), os.stat(name))


def map_to_read(name, flags=mmap.MAP_SHARED):
    """With no descriptor left open."""
    with open(name, "rb") as file:
        address = libc.mmap(None, 3, mmap.PROT_READ, flags, file.fileno(), ctypes.c_long(0))
    return (ctypes.c_char * 3).from_address(address)


def overwrite(name):
    with open(name, "r+b", buffering=0) as file:
        file.write(b"new")


def is_busy(function, *arguments):
    """In a process that has inherited no mapping or descriptor."""
    script = f"import sys; from sharing import *\ntry: {function.__name__}(*{arguments!r})\n"
    script += "except OSError as error: sys.exit(error.errno)"
    status = subprocess.run(
        [sys.executable, "-BSc", script], env={**os.environ, "PYTHONPATH": HERE}
    ).returncode
    assert status in (0, errno.EBUSY)
    return bool(status)


@case
def mappings_that_only_read_show_their_own_process_a_write(name):
    shared, private = map_to_read(name), map_to_read(name, mmap.MAP_PRIVATE)
    assert shared.raw == private.raw == b"\0\1\2"
    overwrite(name)
    assert shared.raw == private.raw == b"new"


@case
def so_do_those_of_a_file_that_is_copied_late(name):
    mappings_that_only_read_show_their_own_process_a_write(name)


@case
def a_mapping_that_only_reads_sees_a_write_or_that_is_refused(name):
    mapped = map_to_read(name)
    assert mapped.raw == b"\0\1\2"
    refused = is_busy(overwrite, name)
    assert mapped.raw == (b"\0\1\2" if refused else b"new") == Path(name).read_bytes()[:3]
    libc.munmap(mapped, 3)
    assert not is_busy(overwrite, name)


@case
def so_does_one_of_a_file_that_is_copied_late(name):
    a_mapping_that_only_reads_sees_a_write_or_that_is_refused(name)


@case
def a_shared_lock_of_a_reader_keeps_a_writer_out(name):
    for lock in fcntl.flock, fcntl.lockf:
        with open(name, "rb", buffering=0) as reader:
            lock(reader, fcntl.LOCK_SH)
            assert is_refused(name, lock)
            lock(reader, fcntl.LOCK_UN)
    assert not is_refused(name, fcntl.lockf)


@case
def asking_about_a_lock_finds_a_readers(name):
    def in_the_way(start, length):
        with open(name, "rb") as other:
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
            kind, _, *place, _ = struct.unpack("hhqqi4x", fcntl.fcntl(other, fcntl.F_GETLK, asked))
        return kind == fcntl.F_RDLCK and place

    def ask():
        assert in_the_way(0, 11) == in_the_way(14, 1) == in_the_way(20, -6) == [10, 5]
        assert not in_the_way(0, 10) and not in_the_way(15, 15)
        assert in_the_way(15, 0) == [30, 0]

    with open(name, "rb") as reader:
        fcntl.lockf(reader, fcntl.LOCK_SH, 5, 10)
        fcntl.lockf(reader, fcntl.LOCK_SH, 0, 30)
        in_child(ask)()
        assert not in_the_way(0, 0)


@case
def a_reader_follows_a_file_that_is_written_and_renamed_and_never_reads_a_lost_one(name):
    with open(name, "rb", buffering=0) as moved, open(f"{name}.removed", "rb", buffering=0) as removed:
        script = f"echo new > {name}; mv {name} {name}.moved; echo new > {name}.removed; rm {name}.removed"
        subprocess.run(["sh", "-ec", script], check=True)
        assert moved.read() == b"new\n"
        try:
            assert removed.read() == b"new\n"
        except OSError as error:
            assert error.errno == errno.EBADF and sys.argv[3] != "fuse"


@case
def rare_calls_keep_their_arguments(name):
    with open(name, "r+b") as file:
        os.posix_fallocate(file.fileno(), 4000, 1000)
        os.fdatasync(file)
    os.chown(name, -1, os.getegid())
    os.utime(name, ns=(1_000_000_002, 3_000_000_004))
    info = os.stat(name)
    assert (info.st_size, info.st_atime_ns, info.st_mtime_ns) == (5000, 1_000_000_002, 3_000_000_004)
    assert not [each for each in os.listxattr(name) if each.startswith("user.")]
    os.mkfifo(f"{name}.fifo", 0o640)
    for target, result in (name, -1), (f"{name}.free", 0):
        assert (
            libc.renameat2(AT_FDCWD, f"{name}.fifo".encode(), AT_FDCWD, target.encode(), NOREPLACE) == result
        )
    assert os.stat(f"{name}.free").st_mode == stat.S_IFIFO | 0o640
    assert os.statvfs(name).f_namemax == 255


@case
def a_new_folder_inherits_set_group_id(name):
    os.mkdir(f"{name}.folder")
    os.chmod(f"{name}.folder", 0o2775)
    os.mkdir(f"{name}.folder/inner", 0o700)
    assert stat.S_IMODE(os.stat(f"{name}.folder/inner").st_mode) == 0o2700


@case
def a_reader_can_lock_others_out(name):
    with open(name, "rb") as reader:
        fcntl.flock(reader, fcntl.LOCK_EX)
        assert is_refused(name, fcntl.flock)


@case
def a_wait_for_a_lock_ends_with_the_lock_or_at_a_signal(name):
    def wait():
        with open(name, "r+b") as other:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                fcntl.lockf(other, fcntl.LOCK_EX)
            except KeyboardInterrupt:
                os.write(told, b"!")
            fcntl.lockf(other, fcntl.LOCK_EX)

    heard, told = os.pipe()
    with open(name, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        finish = in_child(wait)
        os.close(told)
        assert os.read(heard, 1) == b"!"
    finish()


@case
def a_copy_goes_unless_it_is_written(name):
    with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        times = os.stat(name)
        mapped[0] = 9
    os.utime(name, ns=(times.st_atime_ns, times.st_mtime_ns))
    open(f"{name}.unwritten", "r+b").close()
    deadline = time.monotonic() + 30
    while is_copied(f"{name}.unwritten"):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert Path(name).read_bytes()[0] == 9 and Path(f"{name}.unwritten").read_bytes() == b"as it was"


@case
def appends_from_several_processes_all_arrive(name):
    original = Path(name).read_bytes()

    def append():
        with open(name, "ab", buffering=0) as file:
            for _ in range(20):
                file.write(b"line\n")

    for finish in [in_child(append) for _ in range(3)]:
        finish()
    assert Path(name).read_bytes() == original + b"line\n" * 60


@case
def a_shell_shares_its_position(name):
    original = Path(name).read_bytes()
    subprocess.run(
        ["bash", "-ec", f"exec 3<>{name}; /bin/echo a >&3; /bin/echo b >&3; echo c >&3"], check=True
    )
    assert Path(name).read_bytes() == b"a\nb\nc\n" + original[6:]


@case
def readers_share_a_position_after_another_has_written(name):
    take = "dd bs=1 count=1 status=none"
    for shell, path in ("bash", name), ("sh", f"{name}.removed"):
        original = Path(path).read_bytes()
        script = f"exec < {path}; {take}; sh -c 'echo more >> {path}'; {take}; {take}; cat"
        assert subprocess.check_output([shell, "-ec", script]) == original + b"more\n"


def read_or_refusal(fd, size):
    try:
        return os.read(fd, size)
    except OSError as error:
        assert error.errno == errno.EBADF and sys.argv[3] != "fuse"
        return None


@case
def running_readers_that_share_a_position_never_get_the_same_bytes(name):
    def write_and_read():
        overwrite(name)
        assert os.read(fd, 4) == b"ew\3\4"

    fd = os.open(name, os.O_RDONLY)
    assert os.read(fd, 1) == b"\0"
    in_child(write_and_read)()
    assert os.pread(fd, 3, 0) == mmap.mmap(fd, 3, prot=mmap.PROT_READ)[:] == b"new"
    assert read_or_refusal(fd, 2) in (b"\5\6", None)
    assert os.lseek(fd, 1, os.SEEK_SET) == 1 and os.read(fd, 2) == b"ew"
    assert os.fstat(fd).st_size == os.stat(name).st_size


@case
def nor_do_those_of_a_file_that_is_copied_late(name):
    running_readers_that_share_a_position_never_get_the_same_bytes(name)


@case
def nor_does_a_program_that_inherited_the_position(name):
    fd = os.open(name, os.O_RDONLY)
    script = f"import os; from sharing import *; input(); print(read_or_refusal({fd}, 2))"
    with subprocess.Popen(
        [sys.executable, "-BSc", script, *sys.argv[1:]],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[fd],
        cwd=HERE,
    ) as child:
        overwrite(name)
        assert os.read(fd, 1) == b"n"
        assert child.communicate(b"\n")[0] in (b"b'ew'\n", b"None\n")


@case
def closing_any_descriptor_drops_a_lock(name):
    for path in name, f"{name}.removed":
        locked, other = os.open(path, os.O_RDONLY), os.open(path, os.O_RDONLY)
        fcntl.lockf(locked, fcntl.LOCK_SH)
        if path == name:
            in_child(lambda fd=other: os.close(fd))()
        else:
            overwrite(path)
            fcntl.lockf(locked, fcntl.LOCK_SH)
        assert is_refused(path, fcntl.lockf)
        os.close(other)
        assert not is_refused(path, fcntl.lockf)


@case
def so_does_closing_a_range_or_copying_a_descriptor_over_one(name):
    for path, close in (
        (name, lambda fd: os.closerange(fd, fd + 1)),
        (f"{name}.removed", lambda fd: os.dup2(2, fd)),
    ):
        locked, other = os.open(path, os.O_RDONLY), os.open(path, os.O_RDONLY)
        fcntl.lockf(locked, fcntl.LOCK_SH)
        close(other)
        assert not is_refused(path, fcntl.lockf)


@case
def so_does_closing_one_that_is_inherited_or_of_a_file_that_is_copied_late(name):
    def lock_and_close():
        writer = os.open(name, os.O_RDWR)
        fcntl.lockf(writer, fcntl.LOCK_EX)
        assert os.read(older, 1) == b"\0" and is_refused(name, fcntl.lockf)
        os.close(older)
        assert not is_refused(name, fcntl.lockf)

    older = os.open(name, os.O_RDONLY)
    in_child(lock_and_close)()


@case
def an_open_file_keeps_its_number(name):
    with open(name, "rb") as first, open(f"{name}.removed", "rb") as second:
        for file in first, second:
            before = os.fstat(file.fileno())
            assert not is_busy(overwrite, file.name)
            with open(file.name, "rb") as later:
                for now in os.fstat(later.fileno()), os.stat(file.name), os.fstat(file.fileno()):
                    assert os.path.samestat(before, now)
        os.rename(name, f"{name}.moved")
        assert os.path.samestat(os.fstat(first.fileno()), os.stat(f"{name}.moved"))


@case
def so_does_one_that_is_asked_about_by_name_first_and_no_later_file_gets_it(name):
    with open(name, "rb") as file:
        before = os.fstat(file.fileno())
        assert not is_busy(overwrite, name) and os.path.samestat(before, os.stat(name))
    os.remove(name)
    time.sleep(0.02)  # a tick of the clock that gives files their times
    Path(f"{name}.new").touch()
    assert not os.path.samestat(before, os.stat(f"{name}.new"))


def fails(cause, function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno == cause
    return False


@case
def a_descriptor_that_is_not_for_reading_is_not_read_even_if_the_file_is_copied_late(name):
    path, writer = os.open(name, os.O_PATH), os.open(name, os.O_WRONLY | os.O_DSYNC)
    small, (_, pipe) = os.open(f"{name}.removed", os.O_PATH), os.pipe()
    for _ in "before the copy", "after it":
        for fd, access in (path, os.O_PATH), (small, os.O_PATH), (writer, os.O_WRONLY):
            assert fails(errno.EBADF, os.read, fd, 1) and fails(errno.EBADF, os.sendfile, pipe, fd, 0, 1)
            assert fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH | os.O_DIRECTORY) == access
        assert fails(errno.EACCES, mmap.mmap, writer, 1, mmap.MAP_SHARED, mmap.PROT_READ)
        assert os.fstat(path).st_size == os.stat(name).st_size and os.fstat(small).st_size == 11
        assert Path(f"/proc/self/fd/{small}").read_bytes() == b"the old one"
        os.pwrite(writer, b"new", LARGE)


@case
def a_reader_follows_after_it_has_started_a_program_or_moved_its_descriptor(name):
    fd = os.open(name, os.O_RDONLY)
    subprocess.run(["sh", "-c", f"echo new > {name}"], check=True)
    assert os.read(fd, 9) == b"new\n"
    os.dup2(os.open(f"{name}.removed", os.O_RDONLY), fd)
    os.system(f"echo new > {name}.removed")
    assert os.read(fd, 9) == b"new\n"


@case
def a_shell_reads_what_it_has_appended(name):
    script = f'exec < {name}.removed; echo " and more" >> {name}.removed; read line; echo $line'
    assert subprocess.check_output(["sh", "-ec", script]) == b"the old one and more\n"


@case
def a_shell_keeps_the_lock_that_a_program_took_for_it(name):
    attempt = f"flock -n {name} true; echo $?"
    script = f"exec 9< {name}; flock 9; {attempt}; flock -u 9; {attempt}"
    assert subprocess.check_output(["sh", "-c", script]).split() == [b"1", b"0"]


@case
def a_mode_given_to_an_open_file_is_not_given_to_the_one_that_replaced_it(name):
    with open(name, "rb") as file:
        os.remove(name)
        Path(name).touch(0o600)
        try:
            os.fchmod(file.fileno(), 0o400)
        except OSError as error:
            assert error.errno == errno.ESTALE
    assert os.stat(name).st_mode & 0o777 == 0o600


@case
def removing_a_file_changes_its_folders_time(name):
    os.utime(".", (5, 5))
    os.remove(name)
    assert os.stat(".").st_mtime > 5


@case
def temporary_files_links_and_programs_work(name):
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(b"gone")
        file.seek(0)
        assert file.read() == b"gone"
    folder = tempfile.mkdtemp(dir=".")
    os.link(name, f"{folder}/second")
    shutil.copy2(name, f"{folder}/third")
    assert (
        Path(folder, "second").read_bytes() == Path(folder, "third").read_bytes() == Path(name).read_bytes()
    )
    os.symlink(sys.executable, f"{folder}/outside")
    assert os.path.samefile(f"{folder}/outside", sys.executable)
    Path(folder, "program").write_text("#!/bin/sh\necho ran\n")
    os.chmod(f"{folder}/program", 0o755)
    assert subprocess.check_output([f"{folder}/program"]) == b"ran\n"
    assert os.access(name, os.W_OK) and shutil.disk_usage(".").free
    subprocess.run(f"sed -i 1d {name} && tar cf - {folder} | tar xf - -C {folder}", shell=True, check=True)
    subprocess.run(f"find {folder} -name third -delete && rm -r {folder}", shell=True, check=True)
    assert not os.path.exists(folder)


@case
def a_working_directory_moves_with_its_folder(name):
    root = os.getcwd()
    os.chdir(f"{name}.folder")
    os.rename(f"../{name}.folder", "../elsewhere")
    try:
        assert os.getcwd() == f"{root}/elsewhere" and Path("file").read_bytes() == b"inside"
        assert not is_copied("elsewhere/file")
    finally:
        os.chdir(root)


@case
def a_removed_folder_leads_to_its_parent_or_is_stale(name):
    os.makedirs(f"{name}.parent/inner")
    inner = os.open(f"{name}.parent/inner", os.O_RDONLY)
    os.rmdir(f"{name}.parent/inner")
    assert sys.argv[3] != "preload" or fails(errno.ENOENT, lambda: os.stat("..a", dir_fd=inner))
    try:
        assert os.path.samestat(os.stat("./..", dir_fd=inner), os.stat(f"{name}.parent"))
    except OSError as error:
        assert error.errno == errno.ESTALE


def make_source(root):
    root.mkdir(parents=True)
    for each in CASES:
        (root / each.__name__).write_bytes(bytes(range(251)) * 9)
        if "copied" in each.__name__:
            os.truncate(root / each.__name__, LARGE)
        (root / f"{each.__name__}.removed").write_bytes(b"the old one")
    for kind in "flock", "fcntl":
        (root / f"locks_keep_others_out.{kind}").write_bytes(b"locked")
    (root / "a_working_directory_moves_with_its_folder.folder").mkdir()
    (root / "a_working_directory_moves_with_its_folder.folder/file").write_bytes(b"inside")
    (root / "a_copy_goes_unless_it_is_written.unwritten").write_bytes(b"as it was")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for each in CASES:
        try:
            each(each.__name__)
            print(each.__name__, "ok", flush=True)
        except Exception:
            print(each.__name__, repr(traceback.format_exc()), flush=True)
