"""Every request of the kernel's gets an answer, whichever kernel there is."""

import os
import signal
import sys
import threading
from pathlib import Path

import harness
import pytest
from harness import PROGRAMS

MODES = pytest.mark.parametrize(
    "options", [["--threads=1"], ["--threads=2"], ["--writable"]], ids=["loop", "threads", "writable"]
)


@pytest.fixture
def tree(tmp_path):
    tree = harness.write_files(tmp_path / "data", {"file": b"content\n"})
    (tree / "link").symlink_to("nowhere")
    return tree


@MODES
def test_a_time_of_birth_can_be_asked_for(mount, tree, options):
    """That takes FUSE_STATX, since Linux 6.6."""
    m = mount(tree, *options)
    assert harness.run("stat", "--format=%s %w", m.dir / "file", timeout=30).stdout == "8 -\n"
    assert "no answer" not in m.log()


@pytest.fixture
def shim(tmp_path):
    shim = tmp_path / "odd-kernel.so"
    harness.run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", shim, PROGRAMS / "odd-kernel.c")
    return shim


def test_an_interrupt_of_a_busy_thread_is_repeated_slowly(mount, tree, shim):
    (tree / "slow").write_bytes(b"12345")
    m = mount(tree, "--threads=2", env={"LD_PRELOAD": shim})
    script = """import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.2)
print(os.stat(sys.argv[1]).st_size)"""
    assert harness.run(sys.executable, "-c", script, m.dir / "slow", timeout=30).stdout == "5\n"
    assert 1 <= m.log().count("interrupt\n") < 100


@MODES
def test_a_refused_reply_and_an_unknown_request_are_failed(mount, tree, shim, options):
    m = mount(tree, *options, env={"LD_PRELOAD": shim})

    def complaint(*command):
        return harness.run(*command, check=False, timeout=30, env={"LC_ALL": "C"}).stderr

    assert "Function not implemented" in complaint("stat", "-f", m.dir)
    assert "Input/output error" in complaint("readlink", "-v", m.dir / "link")
    assert (m.dir / "file").read_bytes() == b"content\n"
    harness.wait_for(lambda: "kind 5 got no answer" in m.log())
    assert m.log().count("no answer") == 1


def test_a_server_killed_as_it_takes_a_large_write_loses_none_of_it(mount, tree):
    m = mount(tree, "--writable", may_restart=True)

    def kill_as_it_maps_pages(server):
        def shared_pages():
            return int(Path(f"/proc/{server}/statm").read_text().split()[2])

        before = shared_pages()
        ready.set()
        while shared_pages() < before + 20 and not written.is_set():
            pass
        os.kill(server, signal.SIGKILL)

    with open(m.dir / "new", "wb", buffering=0) as file:
        for _ in range(4):
            data = os.urandom(1 << 20)
            os.pwrite(file.fileno(), b"x", 0)
            ready, written = threading.Event(), threading.Event()
            killer = threading.Thread(target=kill_as_it_maps_pages, args=[m.stats()["pid"]])
            killer.start()
            ready.wait()
            try:
                assert os.pwrite(file.fileno(), data, 0) == len(data)
            finally:
                written.set()
                killer.join()
            assert (m.dir / "new").read_bytes() == data
