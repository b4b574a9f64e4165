"""mdsfs run: to whoever starts it, it behaves as the command would, and it leaves nothing behind."""

import json
import os
import pty
import shutil
import signal
import tempfile
from pathlib import Path

import harness
import pytest
from harness import MDSFS, PYTHON

WAIT = ["sh", "-c", "echo $$; exec sleep 600"]


@pytest.fixture
def source(tmp_path):
    return harness.write_files(tmp_path / "source", {"a/file": b"content\n"})


@pytest.fixture
def ds(tmp_path):
    return tmp_path / "ds"


@pytest.fixture(params=["fuse", "none"])
def launcher(request, source, ds):
    if request.param == "fuse":
        request.getfixturevalue("fuse")
    return [
        MDSFS,
        "run",
        source,
        ds,
        *(["--no-fuse"] if request.param == "none" else []),
    ]


@pytest.fixture
def background(start):
    """Starts a command, and waits for its first line."""

    def make(*command, **settings):
        process = start(harness.Process, *command, **settings)
        process.wait_until(process.stdout, "the command to start")
        return process

    return make


def nothing_is_left(sandbox, ds):
    folders = [path for path in sandbox.runtime_dir.rglob("*") if path.name == "tree" or path.is_socket()]
    return not (harness.is_mounted(ds) or ds.exists() or sandbox.processes() or folders)


def test_it_serves_for_the_life_of_the_command(launcher, ds, sandbox, tmp_path):
    script = f"cat - {ds}/a/file; exit 7"
    report = tmp_path / "report.html"
    result = harness.run(
        *launcher,
        "--report",
        report,
        "--",
        "sh",
        "-c",
        script,
        input="in\n",
        check=False,
    )
    assert (result.returncode, result.stdout) == (7, "in\ncontent\n")
    assert result.stderr.startswith("mdsfs: ")
    assert "<html" in report.read_text()
    assert not harness.is_mounted(ds)
    harness.wait_for(lambda: nothing_is_left(sandbox, ds))
    assert harness.run(*launcher, "--quiet", "--", "true").stderr == ""


def test_it_dies_of_the_signal_that_killed_the_command(launcher, ds, sandbox):
    result = harness.run(*launcher, "--", "sh", "-c", "kill -KILL $$", check=False)
    assert result.returncode == -signal.SIGKILL
    harness.wait_for(lambda: nothing_is_left(sandbox, ds))


def test_killing_it_ends_the_command_and_the_daemon(launcher, ds, sandbox, background):
    job = background(*launcher, "--", *WAIT)
    command = Path(f"/proc/{int(job.stdout())}/exe")
    job.popen.kill()
    harness.wait_for(lambda: nothing_is_left(sandbox, ds) and not command.exists())


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_preempted_command_can_still_read(launcher, ds, sandbox, background, name):
    script = f"trap 'cat {ds}/a/file; kill $!; exit 3' {name}; sleep 600 & echo ready; wait"
    job = background(*launcher, "--", "sh", "-c", script)
    # As a batch system may: every one of our processes gets it, the launcher last.
    for pid in sorted(sandbox.processes(), key=lambda pid: pid == job.pid):
        os.kill(pid, signal.Signals[f"SIG{name}"])
    result = job.wait(check=False)
    assert (result.returncode, result.stdout) == (3, "ready\ncontent\n")


def test_ctrl_c_reaches_the_command_once(source, ds):
    script = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGWINCH])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        os.kill(os.getppid(), signal.SIGWINCH)  # the launcher takes the lower number first
        os._exit(signal.sigwait([signal.SIGINT, signal.SIGWINCH]))
    """
    command = [
        MDSFS,
        "run",
        source,
        ds,
        "--no-fuse",
        "--quiet",
        "--",
        PYTHON,
        "-c",
        script,
    ]
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(MDSFS, command)
    assert b"ready" in os.read(terminal, 1000)
    os.write(terminal, b"\3")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == signal.SIGWINCH
    os.close(terminal)


def test_a_signal_to_the_group_reaches_the_command_once(source, ds, background):
    script = """if True:
        import os, signal
        both = [signal.SIGTERM, signal.SIGWINCH]
        signal.pthread_sigmask(signal.SIG_BLOCK, both)
        launcher = os.getppid()
        os.kill(launcher, signal.SIGSTOP)  # so that a second one can't merge with the first
        os.killpg(0, signal.SIGTERM)
        signal.sigwait(both)
        os.kill(launcher, signal.SIGWINCH)  # the launcher takes the lower number first
        os.kill(launcher, signal.SIGCONT)
        print(signal.sigwait(both).name)
        os.kill(launcher, signal.SIGTERM)
        print(signal.sigwait(both).name)
    """
    job = background(MDSFS, "run", source, ds, "--no-fuse", "--", PYTHON, "-c", script)
    assert job.wait().stdout.split() == ["SIGWINCH", "SIGTERM"]


def test_it_serves_a_dir_whose_outer_launcher_has_ended(launcher, source, ds, tmp_path):
    """As in a batch job that was submitted, with its environment, from inside another."""
    seen = environment_in(MDSFS, "run", source, ds, "--no-fuse", "--", *launcher[:3], tmp_path / "b")
    stale = {name: value for name, value in seen.items() if name.startswith(("MDSFS_", "LD_PRELOAD"))}
    assert harness.run(*launcher, "--", "cat", ds / "a/file", env=stale).stdout == "content\n"


def test_the_command_inherits_only_what_it_would_have(source, ds):
    ignoring = ["env", "--ignore-signal=CHLD,HUP"]
    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        launched = harness.mdsfs("run", source, ds, "--no-fuse", "--", *command, prefix=ignoring)
        assert launched.stdout == harness.run(*command, prefix=ignoring).stdout


def test_launchers_nest(launcher, ds, tmp_path):
    second = harness.write_files(tmp_path / "second", {"file": b"second\n"})
    inner = [
        MDSFS,
        "run",
        second,
        tmp_path / "ds2",
        *launcher[4:],
        "--",
        *launcher,
        "--",
    ]
    script = f"cd {ds}; cat a/file ../ds2/file; echo $LD_PRELOAD $PYTHONPATH"
    lines = harness.run(*launcher, "--", *inner, "sh", "-c", script).stdout.splitlines()
    assert lines[:2] == ["content", "second"]
    assert lines[2].count("libmdsfs-preload") == lines[2].count("python/startup") == 1


def test_tasks_share_one_daemon_and_the_last_ends_it(launcher, source, ds, sandbox, start, tmp_path):
    harness.make_tree(source, files=40)
    script = f"cat {ds}/*/* > /dev/null; echo read; while [ ! -e {tmp_path}/go$0 ]; do sleep 0.05; done"
    tasks = [start(harness.Process, *launcher, "--", "sh", "-c", script, task) for task in range(8)]
    for task in tasks:
        task.wait_until(task.stdout, "the task to read")
    for number, task in enumerate(tasks[:-1]):
        (tmp_path / f"go{number}").touch()
        task.wait()
    stats = json.loads(harness.run(*launcher, "--", MDSFS, "stats", ds, "--json").stdout)
    assert stats["opens"] == 8 * 41
    assert stats["bytes_fetched"] == sum(path.stat().st_size for path in source.glob("*/*"))

    other = harness.mdsfs("run", tmp_path, ds, "--", "true", check=False)
    assert other.returncode == 1
    assert str(source) in other.stderr
    (tmp_path / "go7").touch()
    tasks[-1].wait()
    harness.wait_for(lambda: nothing_is_left(sandbox, ds))


def test_it_speeds_up_a_mount_that_exists_and_leaves_it(mount, source, tmp_path):
    m = mount(source, dir=harness.write_files(tmp_path / "a mount", {}))
    script = """if True:
        import ctypes, os, sys
        fd, link = os.open(sys.argv[1], os.O_RDONLY), ctypes.create_string_buffer(4096)
        ctypes.CDLL("libc.so.6").readlink(b"/proc/self/fd/%d" % fd, link, 4096)  # past the hook
        print(link.value.decode(), os.fstat(fd).st_dev, os.fstat(fd).st_ino, sep="\\n")
    """
    result = harness.mdsfs("run", "--", PYTHON, "-c", script, m.dir / "a/file")
    opened, device, inode = result.stdout.splitlines()
    info = (m.dir / "a/file").stat()
    assert not opened.startswith(str(m.dir))
    assert (int(device), int(inode)) == (info.st_dev, info.st_ino)
    assert result.stderr.startswith("mdsfs: ")
    assert m.mounted()


def test_a_command_sees_a_mount_replaced(mount, source, tmp_path):
    m = mount(source)
    second = harness.write_files(tmp_path / "second", {"a/file": b"second\n"})
    script = f"""
        read line < {m.dir}/a/file; echo $line
        {MDSFS} unmount {m.dir}; [ -e {m.dir}/a ] || echo gone
        {MDSFS} mount {second} {m.dir} > /dev/null; read line < {m.dir}/a/file; echo $line
    """
    assert harness.mdsfs("run", "--", "sh", "-ec", script).stdout.split() == [
        "content",
        "gone",
        "second",
    ]


def environment_in(*launcher, **variables):
    output = harness.run(*launcher, "--", "env", "-0", env=variables).stdout
    return dict(entry.split("=", 1) for entry in output.split("\0")[:-1])


def test_the_users_variables_keep_their_place(source, ds):
    launcher = [MDSFS, "run", source, ds, "--no-fuse"]
    seen = environment_in(*launcher, "--quiet", LD_PRELOAD="libm.so.6", PYTHONPATH="/mine::/too")
    assert seen["LD_PRELOAD"] == f"libm.so.6:{harness.BUILD}/.libs/libmdsfs-preload.so"
    startup, rest = seen["PYTHONPATH"].split(":", 1)
    assert (Path(startup, "sitecustomize.py").exists(), rest) == (True, "/mine::/too")
    assert Path(seen["MDSFS_LIBRARY"]).exists()
    assert seen["MDSFS_QUIET"] == "1"
    assert "PYTHONPATH" not in environment_in(*launcher, "--", *launcher, "--no-hook", PYTHONPATH=None)


def test_no_preload_serves_by_fuse_alone(fuse, source, ds):
    script = f"cat {ds}/a/file; echo ${{LD_PRELOAD-none}}"
    result = harness.mdsfs(
        "run",
        source,
        ds,
        "--no-preload",
        "--",
        "sh",
        "-c",
        script,
        env={"LD_PRELOAD": None},
    )
    assert result.stdout == "content\nnone\n"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("source ds true", 2, "usage"),
        ("source ds --", 2, "usage"),
        ("source -- true", 2, "usage"),
        ("source ds --no-fuse --no-preload -- true", 2, "drop one"),
        ("--cache-size 1G -- true", 2, "need SOURCE and DIR"),
        ("source ds --report absent/report.html -- true", 2, "--report"),
        ("source ds -- no-such-command", 127, "command not found"),
        ("source ds -- source/a/file", 126, "executable"),
        ("absent ds -- true", 1, "absent"),
        (
            f"source ds --no-fuse -- {MDSFS} run source ds/a --no-fuse -- true",
            2,
            "side by side",
        ),
    ],
)
def test_mistakes_are_named(source, ds, sandbox, arguments, status, words):
    result = harness.mdsfs("run", *arguments.split(), cwd=source.parent, check=False)
    assert result.returncode == status
    assert words in result.stderr
    harness.wait_for(lambda: nothing_is_left(sandbox, ds))


def test_an_installed_tree_can_be_moved(source, ds, tmp_path):
    harness.run("make", "-s", "-C", harness.BUILD, "install", f"DESTDIR={tmp_path}/staged")
    prefix = next((tmp_path / "staged").rglob("bin/mdsfs")).parents[1]
    moved = Path(shutil.move(prefix, tmp_path / "moved here"))
    launcher = [moved / "bin/mdsfs", "run", source, ds, "--no-fuse"]
    seen = environment_in(*launcher, PYTHONPATH=None)
    for name in ("PYTHONPATH", "MDSFS_LIBRARY"):
        assert Path(seen[name]).resolve(strict=True).is_relative_to(moved)
    assert harness.run(*launcher, "--", "cat", ds / "a/file").stdout == "content\n"


@pytest.fixture
def container():
    """A prefix that makes a command process 1 of an unprivileged container: a small /dev/shm, no io_uring."""
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    if harness.run(*unshare, "true", check=False).returncode != 0:
        pytest.skip("needs the right to make namespaces")
    setup = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    return [*unshare, "sh", "-c", setup, "sh", harness.NO_IO_URING]


def test_it_works_as_process_1(container, source, ds, background):
    script = """if True:
        import os, signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(open(sys.argv[1] + "/a/file").read()))
        orphan = int(subprocess.check_output("sleep 0 & echo $!", shell=True))
        while os.path.exists(f"/proc/{orphan}"):
            time.sleep(0.01)
        print(os.getppid(), os.getxattr(sys.argv[1], "user.mdsfs.io_engine").decode(), flush=True)
        time.sleep(600)
    """
    job = background(
        MDSFS,
        "run",
        source,
        ds,
        "--no-fuse",
        "--",
        PYTHON,
        "-c",
        script,
        ds,
        prefix=container,
    )
    os.kill(
        int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text()),
        signal.SIGTERM,
    )
    result = job.wait(check=False, timeout=20)
    assert (result.returncode, result.stdout) == (1, "1 threads\n")
    assert result.stderr.startswith("content\n")

    killed = ["sh", "-c", "kill -TERM $$"]
    result = harness.mdsfs("run", source, ds, "--no-fuse", "--", *killed, prefix=container, check=False)
    assert result.returncode == 128 + signal.SIGTERM


@pytest.fixture
def short_path():
    """Under xdist, tmp_path is too long to hold a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_a_user_with_no_name_can_read_and_is_told_what_ssh_needs(
    ordinary_user, sshd, source, tmp_path, short_path
):
    if os.geteuid() != 0:
        pytest.skip("only root can become such a user")
    uid = 1_234_567
    nameless = [
        *ordinary_user.prefix[:3],
        "setpriv",
        f"--reuid={uid}",
        f"--regid={uid}",
        "--clear-groups",
    ]
    harness.run("chown", uid, tmp_path, short_path)
    variables = {
        "HOME": None,
        "XDG_STATE_HOME": None,
        "MDSFS_RUNTIME_DIR": short_path,
    }
    settings = {"prefix": nameless, "env": variables}
    options = [tmp_path / "ds", "--no-fuse", "--cache-dir", tmp_path / "cache"]
    assert harness.mdsfs("run", source, *options, "--", "cat", tmp_path / "ds/a/file", **settings).stdout
    options += [*sshd.options, "--", "true"]
    assert "passwd" in harness.mdsfs("run", sshd.source(source), *options, check=False, **settings).stderr
