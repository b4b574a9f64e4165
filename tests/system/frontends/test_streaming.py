"""With no FUSE, a large file opens at once and streams."""

import json
import random
import runpy
import signal
import tarfile
import zipfile

import harness
import pytest
from harness import MDSFS, PROGRAMS, PYTHON
from test_preload import Served, wait_until_blocked

CASES = runpy.run_path(str(PROGRAMS / "streaming.py"))["CASES"]
MIB = 1 << 20
NO_SPACE = ["--cache-size", "1M", "--memory", "4M"]


@pytest.fixture
def source(tmp_path):
    data = random.Random(0).randbytes(6 * MIB + 123)
    return harness.write_files(tmp_path / "source", {"large": data, "large.reversed": data[::-1]})


def launcher(source, folder, *options):
    return [MDSFS, "run", source, folder, "--no-fuse", "--no-fill", "--no-hook", "--quiet", *options, "--"]


def pack(source):
    with tarfile.open(source.with_suffix(".tar"), "w") as archive:
        archive.add(source, ".")
    return source.with_suffix(".tar")


def python(source, script, *options):
    """Runs it beside the folders `source` and `ds`."""
    command = [*launcher(source, "ds", *options), PYTHON, "-c", "if True:" + script, MDSFS]
    return harness.run(*command, cwd=source.parent)


@pytest.mark.parametrize(
    "kind", ["file", "file larger than the cache", pytest.param("member", marks=pytest.mark.gvisor)]
)
@pytest.mark.parametrize("case", CASES)
def test_every_byte_is_right(tmp_path, source, case, kind):
    served = pack(source) if kind == "member" else source
    prefix = launcher(served, "ds", *(NO_SPACE if "larger" in kind else []))
    harness.run(
        PYTHON, PROGRAMS / "streaming.py", case, "ds/large", source / "large", prefix=prefix, cwd=tmp_path
    )


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "deflated"])
@pytest.mark.parametrize("case", ["reads_and_seeks", "mappings"])
def test_a_member_that_is_decoded_streams_too(tmp_path, source, case, method):
    with zipfile.ZipFile(tmp_path / "source.zip", "w", method, compresslevel=1) as archive:
        archive.write(source / "large", "large")
    command = PYTHON, PROGRAMS / "streaming.py", case, "ds/large", source / "large"
    harness.run(*command, prefix=launcher(tmp_path / "source.zip", "ds"), cwd=tmp_path)


def test_a_mapping_that_is_read_backwards_is_not_filled_page_by_page(source):
    """memcpy does that, when its two addresses are placed just so."""
    script = """
        import mmap, os
        mapped = mmap.mmap(os.open("ds/large", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        data, layouts = open("source/large", "rb").read(), set()
        for offset in range(len(data) - 1, len(data) - 512 * mmap.PAGESIZE, -mmap.PAGESIZE):
            assert mapped[offset] == data[offset]
            layouts.add(tuple(line for line in open("/proc/self/maps") if "mdsfs-unread" in line))
        print(len(layouts))"""
    assert 1 < int(python(source, script, *NO_SPACE).stdout) < 50


def test_real_libraries_read_the_same(tmp_path, conda):
    program, source = [conda / "python", PROGRAMS / "large_formats.py"], tmp_path / "source"
    source.mkdir()
    harness.run(*program, "make", source)
    assert sum(path.stat().st_size > 4 * MIB for path in source.rglob("*")) == 8
    prefix = [
        *launcher(source, "files"),
        *launcher(pack(source), "members", *NO_SPACE, "--cache-dir", tmp_path / "small"),
    ]
    lines = harness.run(*program, "read", source, "files", "members", prefix=prefix, cwd=tmp_path).stdout
    local, files, members = map(json.loads, lines.splitlines())
    assert files == members == local


def test_a_huge_file_opens_at_once_and_no_process_holds_it(tmp_path):
    source = harness.write_files(tmp_path / "source", {"huge": b"start"})
    with open(source / "huge", "r+b") as file:
        file.seek(100 << 30)
        file.write(b"end")
    script = r"""
        import json, mmap, os, re, subprocess, sys

        def held():
            return int(re.search(r"RssShmem:\s*(\d+)", open("/proc/self/status").read())[1]) << 10

        file = open("ds/huge", "rb")
        assert file.read(5) == b"start" and file.seek(-3, os.SEEK_END) == 100 << 30 and file.read() == b"end"
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        assert mapped[:5] == b"start" and mapped[-3:] == b"end"
        assert json.loads(subprocess.check_output([sys.argv[1], "stats", "ds", "--json"]))["bytes_fetched"] < 8 << 20
        before = held()
        for mib in range(5000, 5100):
            assert mapped[mib << 20 : mib + 1 << 20] == bytes(1 << 20)
            assert held() - before < 40 << 20
    """
    python(source, script, *NO_SPACE)


@pytest.mark.parametrize("kind", ["file", "member"])
@pytest.mark.gvisor
def test_cached_parts_need_no_server(source, kind):
    script = """
        import mmap, os, signal, subprocess, sys

        data, fd = open("source/large", "rb").read(), os.open("ds/large", os.O_RDONLY)
        subprocess.run([sys.argv[1], "warm", "ds"], check=True)
        assert os.pread(fd, len(data), 0) == data
        server = int(os.getxattr("ds", "user.mdsfs.pid"))
        subprocess.Popen(["sh", "-c", f"read _; kill -CONT {server}"], stdin=os.pipe()[0])
        os.kill(server, signal.SIGSTOP)
        signal.alarm(20)
        assert os.pread(fd, len(data), 0) == data == b"".join(iter(lambda: os.read(fd, 1000), b""))
        mapped = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
        assert mapped[::-5000] == data[::-5000] and mapped[:] == data
    """
    python(pack(source) if kind == "member" else source, script)


def test_a_file_that_is_all_here_is_opened_as_itself_and_stays_pinned(source):
    script = """
        import ctypes, fcntl, glob, mmap, os, struct, subprocess, sys

        def is_pinned():
            with open(max(glob.glob("cache/v1/*/?/*"), key=os.path.getsize), "r+b") as file:
                wanted = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2**63 - 1, 1, 0)
                return struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, wanted)) != (fcntl.F_UNLCK,)

        data, early = open("source/large", "rb").read(), os.open("ds/large", os.O_RDONLY)
        subprocess.run([sys.argv[1], "warm", "ds/large"], check=True)
        assert os.pread(early, len(data), 0) == data and not is_pinned()
        with mmap.mmap(early, 0, access=mmap.ACCESS_READ) as mapped:
            assert mapped[1 << 20] == data[1 << 20] and is_pinned()
        # MADV_DONTNEED has a written page read from the file again.
        with mmap.mmap(early, 4096, access=mmap.ACCESS_COPY) as mapped:
            mapped[0] = data[0] ^ 1
            mapped.madvise(mmap.MADV_DONTNEED)
            assert is_pinned() and mapped[:] == data[:4096]
        assert not is_pinned()
        with open("ds/large", "rb") as file:
            assert subprocess.check_output(["cat"], stdin=file, env={}) == data
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0))
            assert is_pinned()
        libc = ctypes.CDLL(None)
        assert libc.freopen(b"ds/large", b"r", ctypes.c_void_p.in_dll(libc, "stdin")) and is_pinned()
    """
    python(source, script, "--cache-dir", "cache")


@pytest.mark.gvisor
def test_a_reader_outlives_a_deleted_cache_and_the_server(source):
    script = """
        import glob, mmap, os, signal, subprocess, sys

        data, fd = open("source/large", "rb").read(), os.open("ds/large", os.O_RDONLY)
        for harm in os.unlink, lambda path: os.kill(int(os.getxattr("ds", "user.mdsfs.pid")), signal.SIGKILL):
            subprocess.run([sys.argv[1], "warm", "ds/large"], check=True)
            mapped = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
            assert mapped[0] == data[0]
            harm(max(glob.glob("cache/v1/*/?/*"), key=os.path.getsize))
            assert mapped[:] == data == os.pread(fd, len(data), 0)
    """
    python(source, script, "--cache-dir", "cache")


@pytest.mark.gvisor
def test_readers_never_see_the_holes_of_evicted_parts(tmp_path):
    files = {str(number): random.Random(number).randbytes(24 * MIB) for number in range(3)}
    script = """
        import json, mmap, os, random, subprocess, sys, threading
        from concurrent.futures import ThreadPoolExecutor

        def read(name):
            data, fd, rng = open(f"source/{name}", "rb").read(), os.open(f"ds/{name}", 0), random.Random(name)
            while not done.is_set():
                at = rng.randrange(len(data))
                assert os.pread(fd, 100_000, at) == data[at : at + 100_000]
                if rng.random() < 0.1:
                    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as mapped:
                        assert mapped[at : at + 300_000] == data[at : at + 300_000]

        def evictions():
            return json.loads(subprocess.check_output([sys.argv[1], "stats", "ds", "--json"]))["evictions"]

        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            readers = pool.map(read, "012")
            for turn in range(60):
                subprocess.run([sys.argv[1], "warm", f"ds/{turn % 3}"], capture_output=True)
                if turn >= 5 and evictions():  # nothing is evicted from a file while it is mapped
                    break
            done.set()
            list(readers)
        assert evictions()
    """
    python(harness.write_files(tmp_path / "source", files), script, "--cache-size", "40M")


def test_a_bad_address_is_still_efault_to_a_program_that_maps_nothing(source):
    script = """
        import ctypes, errno, socket

        libc, (left, right) = ctypes.CDLL(None, use_errno=True), socket.socketpair()
        for call, last in (libc.writev, 1), (libc.sendmsg, 0):
            assert call(left.fileno(), ctypes.c_void_p(8), last) == -1 and ctypes.get_errno() == errno.EFAULT
    """
    python(source, script)


def test_a_fast_timer_ends_no_wait(tmp_path):
    source = harness.write_files(tmp_path / "source", {"small": bytes(2 * MIB), "large": b"x" * (5 * MIB)})
    script = """
        import ctypes, mmap, signal

        libc, out = ctypes.CDLL(None), ctypes.create_string_buffer(2 << 20)  # which doesn't retry after EINTR
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        assert libc.open(b"ds/small", 0) >= 0
        fd = libc.open(b"ds/large", 0)
        assert libc.read(fd, out, ctypes.c_size_t(len(out))) == len(out) and out.raw == b"x" * len(out)
        assert mmap.mmap(fd, 0, access=mmap.ACCESS_READ)[-200_000:] == b"x" * 200_000
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    python(source, script, "--bandwidth-limit", "4M")


@pytest.fixture
def link(sshd, relay):
    return relay(sshd.port)


@pytest.fixture
def remote(start, tmp_path, source, sshd, link):
    client = sshd.client(via=link)
    return lambda *options: Served(start, tmp_path, client.source(source), *client.options, *options)


def test_a_waiting_read_can_be_interrupted(remote, link, start):
    served = remote()
    link.silence()
    script = f"file = open('{served.dir}/large', 'rb'); print('open', flush=True); file.read(1)"
    job = start(harness.Process, PYTHON, "-c", script, prefix=served.prefix)
    job.wait_until(job.stdout, "the open, which needs nothing from the source")
    wait_until_blocked(job)
    job.popen.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in job.wait(check=False).stderr
    link.resume()


def test_a_dead_link_gives_eio_or_sigbus(remote, link):
    served = remote("--timeout", "1s")
    link.cut()
    assert "Input/output error" in served.run("cat", served.dir / "large", check=False).stderr
    script = f"import mmap, os; mmap.mmap(os.open('{served.dir}/large', 0), 0, access=mmap.ACCESS_READ)[0]"
    assert "Bus error" in served.run(PYTHON, "-X", "faulthandler", "-c", script, check=False).stderr
