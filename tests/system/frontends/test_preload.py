"""The preload library, as an ordinary user: programs see what they would in a local copy."""

import json
import os
import re
import shutil
import signal
import tarfile
from pathlib import Path

import harness
import numpy
import pytest
from harness import MDS_SCHEDULE, MDSFS, PROGRAMS, PYTHON
from harness.places import LIBRARIES

LIBRARY = LIBRARIES / "libmdsfs-preload.so"
LINKS = {
    "link": "ds",
    "up": ".",
    "to-folder": "ds/folder0",
    "to-file": "link/folder0/00000.bin",
    "loop": "loop",
}


class Twins:
    """Two folders with the same things in them, except that `ds` is real in one and served in the other."""

    def __init__(self, root, user, front):
        self.user, self.local, self.served = user, root / "local", root / "served"
        self.source = harness.make_tree(self.local / "ds", files=30, awkward=True)
        harness.write_files(self.source, {"large": bytes(range(251)) * 20_000})
        self.options = [
            "--quiet",
            "--no-hook",
            "--no-fill",
            *([] if front == "fuse" else ["--no-fuse"]),
        ]
        for folder in (self.local, self.served):
            harness.write_files(
                folder,
                {"beside": b"beside", "other/file": b"", "program": b"#!/bin/sh\nls\n"},
            )
            (folder / "program").chmod(0o755)
            os.utime(folder / "beside", (1, 1))
            for name, text in LINKS.items():
                (folder / name).symlink_to(text)
        if front == "hiding":
            (self.served / "ds").mkdir()

    def run(self, *command, source=None, options=(), **settings):
        self.user.give(self.local.parent)
        launcher = [
            MDSFS,
            "run",
            source or self.source,
            "ds",
            *self.options,
            *options,
            "--",
        ]
        return self.user.run(*launcher, *command, cwd=self.served, **settings)

    def assert_same(self, *command, source=None, options=(), **settings):
        served = self.run(*command, source=source, options=options, **settings).stdout
        local = self.user.run(*command, cwd=self.local, **settings).stdout
        assert local
        assert served.splitlines() == local.splitlines()


@pytest.fixture
def twins(request, tmp_path, ordinary_user):
    """With no FUSE, unless the test asks for other fronts."""
    front = getattr(request, "param", "none")
    if front == "fuse":
        request.getfixturevalue("fuse")
    previous = os.umask(0o022)
    yield Twins(tmp_path, ordinary_user, front)
    os.umask(previous)


# "hiding" has no FUSE either, but DIR is there, as a real and empty folder.
every_front = pytest.mark.parametrize("twins", ["fuse", "none", "hiding"], indirect=True)


@every_front
def test_libc_calls_answer_as_for_a_local_copy(twins):
    twins.assert_same(PYTHON, PROGRAMS / "calls.py")


def test_libc_calls_answer_the_same_in_conda(twins, conda):
    twins.assert_same(conda / "python", PROGRAMS / "calls.py")


@pytest.mark.gvisor
def test_archive_members_answer_the_same(twins, tmp_path):
    for path in twins.source.rglob("*"):
        os.utime(path, (1000, 1000))
    with tarfile.open(tmp_path / "ds.tar", "w") as archive:
        archive.add(twins.source, ".")
    twins.assert_same(PYTHON, PROGRAMS / "calls.py", source=tmp_path / "ds.tar")


@every_front
def test_writes_are_refused(twins):
    assert twins.run(PYTHON, "-B", PROGRAMS / "writes.py", options=["--read-only"]).stderr == ""


@every_front
def test_shell_tools_print_the_same(twins):
    script = r"""
        set -eo pipefail
        ls -lRb --full-time ds | awk '/^total/ {next} /^d/ {$2 = $5 = $6 = $7 = ""} {$1 = $1; print}'
        find ds -type f -printf '%p %s %T@\n' -o -print | sort
        find ds/deep -type f -execdir ls \;
        find ds -type f -print0 | sort -z | xargs -0 sha256sum
        cat ds/folder*/* | sha256sum
        sha256sum < ds/large
        cp -r ds copy; cp -a ds/deep ds/large other; cp /dev/stdin other/file < ds/folder0/00000.bin
        diff -r ds copy; cmp ds/large other/large; cmp other/file to-file
        tar --sort=name --mtime=@0 -cf - ds | sha256sum
        du -b ds/large; grep -rc a ds | sort
        cd ds/deep/er; cat ../../../beside; realpath --relative-to=../../.. still; cd ../../..; ls other
    """
    twins.assert_same("bash", "-c", script)


def test_python_libraries_and_workers_read_the_same(twins, torch_python):
    harness.make_images(twins.source / "images")
    numpy.save(twins.source / "array.npy", numpy.arange(100_000))
    assert twins.run(torch_python, PROGRAMS / "libraries.py", "ds", twins.source).stdout == "64\n"


@pytest.mark.parametrize("twins", ["fuse", "none"], indirect=True)
@pytest.mark.parametrize("allocator", [None, "libjemalloc.so.2"])
def test_many_threads_read_while_the_process_forks(twins, allocator):
    if allocator and not list(Path("/usr/lib").glob(f"**/{allocator}")):
        pytest.skip(f"needs {allocator}")
    (twins.source / "large").unlink()
    # In the command, because a sanitized launcher has an allocator of its own.
    script = f'LD_PRELOAD="{allocator or ""} $LD_PRELOAD" exec "$@"'
    crowd = [PYTHON, PROGRAMS / "crowd.py", twins.served / "ds", twins.source]
    assert int(twins.run("sh", "-c", script, "sh", *crowd).stdout) == len(harness.list_files(twins.source))


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.gvisor
def test_a_connection_is_kept_and_never_mistaken(twins, threads):
    program = [PYTHON, PROGRAMS / "connection.py", twins.served / "ds", twins.source]
    assert int(twins.run(*program, options=["--cache-size=1", f"--threads={threads}"]).stdout) >= 30


def test_neither_dir_nor_its_parents_need_exist(twins):
    script = "cd /mdsfs-absent/a/ds/deep; pwd -P; realpath ../..; ls ../..; cd ../..; cat ds/large | wc -c"
    launcher = [MDSFS, "run", twins.source, "/mdsfs-absent/a/ds", "--no-fuse", "--"]
    output = twins.user.run(*launcher, "bash", "-ec", script).stdout
    assert output.split() == [
        "/mdsfs-absent/a/ds/deep",
        "/mdsfs-absent/a",
        "ds",
        "5020000",
    ]
    assert not os.path.exists("/mdsfs-absent")


@pytest.mark.gvisor
def test_it_does_without_fuse_when_it_cannot_mount(start, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can take /dev/fuse from a user")
    user = start(harness.OrdinaryUser, tmp_path, fuse=False)
    source = harness.write_files(tmp_path / "source", {"file": b"content"})
    user.give(tmp_path)
    result = user.run(MDSFS, "run", source, "ds", "--", "cat", "ds/file", cwd=tmp_path)
    assert result.stdout == "content"
    assert "isn't mounted with FUSE" in result.stderr
    assert not (tmp_path / "ds").exists()


def test_another_shell_reaches_a_dataset_that_has_no_fuse(start, tmp_path):
    source, ds = (
        harness.write_files(tmp_path / "source", {"a/one": b"1", "a/two": b"2", "three": b"3"}),
        tmp_path / "ds",
    )
    script = f"echo new > {ds}/added; echo ready; exec sleep 600"
    options = "--no-fuse", "--no-fill", "--cache-dir", tmp_path / "cache"
    job = start(harness.Process, MDSFS, "run", source, ds, *options, "--", "sh", "-ec", script)
    job.wait_until(job.stdout)
    assert harness.mdsfs("warm", ds / "a").stdout.startswith("2 files")
    (source / "four").write_bytes(b"4")
    assert harness.mdsfs("refresh", ds).stdout.startswith("4 files: 1 new")
    assert harness.mdsfs("warm", ds).stdout.startswith("4 files")
    harness.mdsfs("reconnect", ds)
    assert "added" in harness.mdsfs("changes", "list", ds).stdout
    assert "No such file" in harness.mdsfs("warm", ds / "absent", check=False).stderr
    assert "inside mdsfs run's" in harness.mdsfs("warm", ds, "--from", "-", input="three", check=False).stderr


@pytest.mark.parametrize("twins", ["fuse", "none"], indirect=True)
def test_reads_are_counted_and_move_a_schedule(twins):
    script = f"""
        ls -d ds/folder*/* | cut -c4- > order
        {MDS_SCHEDULE} ds --from order
        for pass in 1 2; do (cd ds; xargs cat < ../order > /dev/null); done
        {MDSFS} stats ds --json
    """
    stats = json.loads(twins.run("sh", "-ec", script).stdout.splitlines()[-1])
    sizes = [path.stat().st_size for path in twins.source.glob("folder*/*")]
    assert (stats["opens"], stats["bytes_served"]) == (2 * len(sizes), 2 * sum(sizes))
    assert stats["hits"] >= len(sizes)
    assert [schedule["position"] for schedule in stats["schedules"]] >= [len(sizes)]


def test_a_cached_file_costs_no_more_system_calls_than_a_local_one(twins):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    script = """if True:
        import glob, os
        paths = sorted(glob.glob("ds/folder*/*"))
        for path in paths + ["beside"]:
            open(path, "rb").read()
        os.getppid()
        for path in paths * 10:
            os.stat(path), os.stat("beside"), open("beside", "rb").read()
            open(path, "rb").read()
        os.getppid()
    """
    command = ["strace", PYTHON, "-S", "-c", script]

    def calls(trace):
        return [line.partition("(")[0] for line in trace.stderr.split("getppid()")[1].splitlines()]

    served = calls(twins.run("sh", "-ec", f'{MDSFS} warm ds 2> /dev/null; exec "$@"', "sh", *command))
    local = calls(twins.user.run(*command, cwd=twins.local))
    assert served.count("openat") == local.count("openat") == 600
    assert "recvmsg" not in served
    assert len(served) - 4 * served.count("socket") <= len(local)  # a socket wakes the server


@pytest.mark.gvisor
def test_a_cached_member_needs_no_server_and_is_never_read_from_a_hole(twins, tmp_path):
    with tarfile.open(tmp_path / "ds.tar", "w") as archive:
        archive.add(harness.make_tree(twins.source, files=50, size=100_000, seed=1), ".")
    script = """if True:
        import glob, os, signal
        from pathlib import Path

        def check():
            for path in glob.glob("ds/folder*/*"):
                assert Path(path).read_bytes() == Path("../local", path).read_bytes()

        check()
        server = int(os.getxattr("ds", "user.mdsfs.pid"))
        os.kill(server, signal.SIGSTOP)
        try:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(20)
            check()
            signal.alarm(0)
        finally:
            os.kill(server, signal.SIGCONT)
        for _ in range(2):
            for path in glob.glob("cache/v1/*/?/*"):
                os.unlink(path)
            Path("ds/folder4/00049.bin").read_bytes()
            check()
            os.kill(int(os.getxattr("ds", "user.mdsfs.pid")), signal.SIGKILL)
    """
    warm = "sh", "-ec", f'{MDSFS} warm ds; exec "$@"', "sh"
    twins.run(*warm, PYTHON, "-c", script, source=tmp_path / "ds.tar", options=["--cache-dir", "cache"])


@pytest.mark.parametrize("twins", ["fuse", "none"], indirect=True)
def test_a_file_that_fits_nowhere_streams(twins):
    harness.write_files(twins.source, {"huge": bytes(range(251)) * 250_000})
    twins.run("cmp", "ds/huge", twins.source / "huge", options=["--cache-size", "2M", "--memory", "8M"])


OPEN_ALL = """
import os, sys
from concurrent.futures import ThreadPoolExecutor

def check(name):
    with open(f"ds/many/{name}", "rb") as file:
        assert file.read(len(name)) == name.encode()

list(ThreadPoolExecutor(int(sys.argv[1])).map(check, int(sys.argv[2]) * os.listdir("ds/many")))
"""


@pytest.mark.parametrize("cache, memory", [("24M", "8M"), ("1M", "16M"), ("10M", "11M")])
def test_large_files_that_are_opened_at_once_need_not_fit(twins, cache, memory):
    files = {str(n): str(n).encode().ljust((5 + n % 2 * 2) << 20) for n in range(8)}
    harness.write_files(twins.source / "many", files)
    twins.run(PYTHON, "-c", OPEN_ALL, 6, 4, options=["--cache-size", cache, "--memory", memory])


def test_more_waiting_readers_than_the_server_has_descriptors(twins):
    harness.write_files(twins.source / "many", {str(n): str(n).encode().ljust(2000) for n in range(500)})
    launcher = [MDSFS, "run", twins.source, "ds", *twins.options, "--bandwidth-limit=1M", "--"]
    readers = ["sh", "-c", 'for _ in 1 2 3 4; do "$@" || echo failed & done; wait', "sh"]
    command = ["prlimit", "--nofile=256", *launcher, *readers, PYTHON, "-c", OPEN_ALL, 100, 1]
    assert harness.run(*command, cwd=twins.served).stdout == ""


@every_front
def test_a_dangling_link_shows_as_one(twins):
    (twins.source / "deep/lost").symlink_to("nowhere")
    script = "import os; print(sorted((e.name, e.is_file(), e.is_symlink()) for e in os.scandir('ds/deep')))"
    shell = 'find ds -type l; readlink ds/deep/lost | wc -l; cat ds/deep/lost 2>&1; "$@"'
    twins.assert_same("sh", "-c", shell, "sh", PYTHON, "-c", script)


def test_ftw_and_nftw_follow_links_to_nothing_in_a_circle_and_to_another_file_system(twins):
    (twins.source / "deep/lost").symlink_to("nowhere")
    script = """if True:
        import os
        from ctypes import CDLL, CFUNCTYPE, c_char_p, c_int, c_void_p
        os.symlink(".", "ds/deep/again"), os.symlink("/dev/null", "ds/deep/device")
        seen = []
        visitor = CFUNCTYPE(c_int, c_char_p, c_void_p, c_int)
        visit = visitor(lambda path, _, kind: seen.append((path, kind)) or 0)
        for walk, flags in (CDLL(None).ftw, 0), (CDLL(None).nftw, 0), (CDLL(None).nftw, 2):  # FTW_MOUNT
            print(walk(b"ds/deep", visit, 16, flags), sorted(seen))
    """
    twins.assert_same(PYTHON, "-c", script)


@pytest.mark.parametrize("twins", ["fuse", "none"], indirect=True)
def test_an_exclusive_fopen_creates_nothing_behind_a_link(twins):
    script = """if True:
        import ctypes, os
        os.symlink("absent", "ds/lost")
        print(ctypes.CDLL(None, use_errno=True).fopen(b"ds/lost", b"wx"), ctypes.get_errno())
        print(os.path.exists("ds/absent"), os.read(os.open("to-file", os.O_RDONLY | os.O_EXCL), 9))
    """
    twins.assert_same(PYTHON, "-c", script)


def test_calls_fail_clearly_once_the_daemon_has_ended(twins):
    variables = twins.run("sh", "-c", "env | grep -e ^MDSFS_ -e ^LD_PRELOAD=").stdout.splitlines()
    script = """if True:
        import errno, os
        for call in (os.stat, os.listdir, os.chdir, os.readlink, open, lambda path: os.execv(path, [path])):
            try:
                call("ds/large")
            except OSError as error:
                print(errno.errorcode[error.errno])
    """
    result = twins.user.run("env", *variables, PYTHON, "-c", script, cwd=twins.served)
    assert result.stdout.split() == 6 * ["ENOTCONN"]


def test_the_library_links_only_libc_and_exports_only_its_names():
    def symbols(library):
        lines = harness.run("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
        return {line.split()[-1].partition("@")[0] for line in lines}

    needed = re.findall(r"NEEDED.*\[(.*)\]", harness.run("readelf", "--dynamic", LIBRARY).stdout)
    # Before glibc 2.34, which the wheel is built for, two parts of libc had files of their own.
    assert {name for name in needed if not name.startswith(("ld-", "libdl.", "libpthread."))} == {"libc.so.6"}
    libc = re.search(r"libc\.so\.6 => (\S+)", harness.run("ldd", LIBRARY).stdout)[1]
    assert "open" in symbols(LIBRARY)
    assert symbols(LIBRARY) - symbols(libc) == {"mdsfs_preload_rehearse", "mdsfs_preload_list_mappings"}


class Served:
    """A dataset with no FUSE, kept alive by one launcher. Other commands join it through `prefix`."""

    def __init__(self, start, folder, source, *options):
        self.dir = folder / "ds"
        self.prefix = [
            MDSFS,
            "run",
            source,
            self.dir,
            "--no-fuse",
            "--no-fill",
            "--no-hook",
            "--quiet",
            *options,
            "--",
        ]
        holder = start(
            harness.Process,
            "sh",
            "-c",
            "echo ready; exec sleep 600",
            prefix=self.prefix,
        )
        holder.wait_until(holder.stdout, "the dataset")

    def run(self, *command, **settings):
        return harness.run(*command, prefix=self.prefix, **settings)

    def stats(self):
        return json.loads(self.run(MDSFS, "stats", self.dir, "--json").stdout)


@pytest.fixture
def tree(tmp_path):
    return harness.make_tree(tmp_path / "tree", files=200)


@pytest.fixture
def link(sshd, relay):
    return relay(sshd.port)


@pytest.fixture
def remote(start, tmp_path, tree, sshd, link):
    client = sshd.client(via=link)
    return lambda *options: Served(start, tmp_path, client.source(tree), *client.options, *options)


def wait_until_blocked(process):
    """Until some thread of the launcher's command waits for the server's reply."""
    command = Path(f"/proc/{process.pid}/task/{process.pid}/children")

    def blocked():
        waits = (Path(f"/proc/{pid}").glob("task/*/wchan") for pid in command.read_text().split())
        return any("wait_for_more_packets" in path.read_text() for paths in waits for path in paths)

    process.wait_until(blocked, "an open to wait")


def test_a_reader_outlives_the_server(remote, tree, link, reader):
    served = remote()
    job = reader(served.dir, tree, threads=4, pause_at=[50], prefix=served.prefix)
    with job.paused():
        server = served.stats()["pid"]
        link.silence()
    wait_until_blocked(job)
    os.kill(server, signal.SIGKILL)
    link.resume()
    job.finish()
    assert served.stats()["restarts"] == 1


def test_a_reader_outlives_a_cut_link(remote, tree, link, reader):
    served = remote()
    order = harness.shuffled_order(tree)
    job = reader(served.dir, tree, order[:50] + order, pause_at=[50, 100], prefix=served.prefix)
    with job.paused():
        link.cut()
    job.wait_for_pause()  # what was cached has been read again
    job.resume()
    wait_until_blocked(job)
    link.resume()
    job.finish()
    assert served.stats()["reconnects"] >= 1


def test_a_waiting_reader_can_be_interrupted(remote, link, start):
    served = remote()
    link.silence()
    job = start(
        harness.Process,
        PYTHON,
        "-c",
        f"open('{served.dir}/folder0/00000.bin')",
        prefix=served.prefix,
    )
    wait_until_blocked(job)
    job.popen.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in job.wait(check=False).stderr
    link.resume()


def test_a_reader_gets_eio_after_the_timeout(remote, link):
    served = remote("--timeout", "1s")
    link.cut()
    assert "Input/output error" in served.run("cat", served.dir / "folder0/00000.bin", check=False).stderr


@pytest.mark.gvisor
def test_readers_outlive_eviction_and_a_deleted_cache(start, tmp_path, sandbox, reader):
    tree = harness.make_tree(tmp_path / "tree", files=200, size=50_000)
    served = Served(start, tmp_path, tree, "--cache-size", "3M")
    order = harness.shuffled_order(tree, epochs=3)
    harness.publish(served.dir, order, prefix=served.prefix)
    job = reader(served.dir, tree, order, threads=4, pause_at=[400], prefix=served.prefix)
    with job.paused():
        entries = list(sandbox.cache_dir.glob("**/s/*"))
        assert 0 < len(entries) < 200
        for entry in entries:
            entry.unlink(missing_ok=True)
    job.finish()


@pytest.mark.parametrize("twins", ["fuse", "none"], indirect=True)
def test_a_running_process_follows_a_refresh(twins):
    script = """if True:
        import os, pathlib, shutil, subprocess, sys
        source, mdsfs = pathlib.Path(sys.argv[1]), sys.argv[2]
        old = open("ds/folder0/00000.bin", "rb")
        content, before, listing = old.read(), os.fstat(old.fileno()), os.scandir("ds/folder1")
        os.chdir("ds/deep/er")
        os.chdir("../..")
        (source / "folder0/00000.bin").write_bytes(b"changed")
        shutil.rmtree(source / "folder1")
        shutil.rmtree(source / "deep")
        (source / "deep").write_bytes(b"a file now")
        (source / "new").mkdir()
        (source / "new/file").write_bytes(b"new")
        subprocess.run([mdsfs, "refresh", "."], check=True)
        assert open("folder0/00000.bin", "rb").read() == b"changed"
        assert os.pread(old.fileno(), 1 << 20, 0) == content and os.fstat(old.fileno()) == before
        assert len(list(listing)) == 6 and not os.path.exists("folder1")
        assert open("deep").read() == "a file now"
        os.chdir("new")
        assert open("file").read() == "new"
    """
    twins.run(PYTHON, "-c", script, twins.source, MDSFS)


def test_a_missing_name_outside_costs_stat_no_extra_system_call(twins):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    script = """if True:
        import os
        for number in range(1000):
            assert not os.path.exists(f"other/absent{number}")
        assert os.stat("to-file") == os.stat("ds/folder0/00000.bin")
        assert not os.path.exists("absent") and not os.path.exists("absent")
        assert os.stat("up") == os.stat(".") and os.path.islink("up")
    """
    trace = twins.run("strace", "-e", "trace=readlinkat", PYTHON, "-S", "-c", script).stderr
    assert trace.count("absent") < 200  # the folder is checked again each second


def test_a_link_that_replaces_a_folder_is_followed_at_once(twins):
    script = """if True:
        import os
        os.mkdir("data")
        print(os.path.exists("data/large"))
        os.rmdir("data")
        os.symlink("ds", "data")
        print(os.path.exists("data/large"))
    """
    twins.assert_same(PYTHON, "-c", script)
