"""The write layer: it behaves as a local disk does, lasts, is shared, and never touches the source."""

import errno
import fcntl
import itertools
import json
import os
import random
import shutil
import signal
import time

import harness
import pytest
from harness import MDSFS, PROGRAMS, PYTHON, mdsfs, run, wait_for, write_files
from harness.servers import kill_all
from programs import model, sharing

FRONTS = {"both": [], "fuse": ["--no-preload"], "preload": ["--no-fuse"]}
FILES = {"a/one": b"1", "a/b/two": b"22", "c/three": b"333", "four": b"4444"}


def needs(front):
    if front != "preload" and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    return FRONTS[front]


class Dataset:
    def __init__(self, root, files=FILES):
        self.root, self.source, self.changes = root, root / "source", root / "changes"
        write_files(self.source, files)

    def launcher(self, front, *options, folder="ds", changes=None):
        kept = [] if "--read-only" in options else ["--changes-dir", changes or self.changes]
        return [
            MDSFS,
            "run",
            self.source,
            self.root / folder,
            "--no-hook",
            *kept,
            *needs(front),
            *options,
            "--",
        ]

    def shell(self, script, *options, front="preload", **settings):
        """Runs in the dataset's folder."""
        return run(
            "sh", "-ec", f"cd ds; {script}", prefix=self.launcher(front, *options), cwd=self.root, **settings
        )

    def command(self, *arguments, **settings):
        return mdsfs("changes", *arguments, "--changes-dir", self.changes, **settings)


@pytest.fixture
def dataset(tmp_path):
    previous = os.umask(0o022)
    yield Dataset(tmp_path)
    os.umask(previous)


def random_files(generator, prefix=""):
    for name in model.NAMES[:4]:
        if prefix.count("/") < 2 and generator.random() < 0.7:
            yield from random_files(generator, f"{prefix}{name}/")
        else:
            yield prefix + name, generator.randbytes(generator.randrange(9000))


PAIRS = [*itertools.combinations_with_replacement(FRONTS, 2), *((front,) for front in FRONTS)]


@pytest.mark.parametrize("turn", range(int(os.environ.get("MODEL_TURNS", "1"))))
@pytest.mark.parametrize("fronts", PAIRS, ids="+".join)
def test_random_operations_and_kills_leave_what_they_leave_on_local_disk(
    dataset, ordinary_user, fronts, turn
):
    """Two processes, in two jobs or in one; and then a later run, through another front."""
    seed = turn * len(PAIRS) + PAIRS.index(fronts)
    shutil.rmtree(dataset.source)
    write_files(dataset.source, dict(random_files(random.Random(seed))))
    local = shutil.copytree(dataset.source, dataset.root / "local")
    ordinary_user.give(dataset.root)
    jobs = [
        (dataset.launcher(fronts[-i], "--no-fill", folder=folder), dataset.root / folder)
        for i, folder in enumerate(["ds", "ds" if len(fronts) == 1 else "other"])
    ]
    kills = 0 if len(fronts) == 2 and "fuse" in fronts else 3
    arguments = [dataset.root, seed, 400, kills, json.dumps(jobs, default=str)]
    assert int(ordinary_user.run(PYTHON, "-BS", PROGRAMS / "model.py", *arguments).stdout) > 100
    later = dataset.launcher(list(FRONTS)[seed % 3])
    ordinary_user.run(*later, "diff", "-r", "--no-dereference", dataset.root / "ds", local)


@pytest.fixture(scope="module", params=FRONTS)
def shared_use(request, tmp_path_factory):
    dataset = Dataset(tmp_path_factory.mktemp("sharing"), {})
    dataset.source.rmdir()
    sharing.make_source(dataset.source)
    arguments = [PROGRAMS / "sharing.py", dataset.root / "ds", dataset.changes, request.param, MDSFS]
    result = run(PYTHON, "-B", *arguments, prefix=dataset.launcher(request.param))
    return dict(line.split(" ", 1) for line in result.stdout.splitlines()), result.stderr


@pytest.mark.parametrize("case", [case.__name__ for case in sharing.CASES])
def test_programs_share_files_as_on_local_disk(shared_use, case):
    assert shared_use[0][case] == "ok", shared_use[1]


@pytest.mark.parametrize("front", FRONTS)
def test_locks_meet_in_a_read_only_run_too(dataset, front):
    script = """flock four sh -ec '! flock -ns four true || exit 1; flock -n a/one true'
        flock -s four sh -ec '! flock -n four true || exit 1; flock -ns four true'; flock -n four true"""
    dataset.shell(script, "--read-only", front=front)


def test_a_refused_write_is_explained_even_when_quiet(dataset):
    (dataset.source / "large").touch()
    os.truncate(dataset.source / "large", sharing.LARGE)
    result = dataset.shell("exec 3<> large; ! sh -c 'echo x >&3'; true", "--quiet")
    assert f"run: mdsfs changes copy {dataset.root}/ds/large\n" in result.stderr


@pytest.mark.parametrize(
    ("script", "cure"),
    [
        ("exec < four; (echo x >> four; cat); cat", "run: mdsfs changes copy "),
        ("mkdir gone; cd gone; rmdir ../gone; ls ..", "or give an absolute path"),
    ],
)
def test_a_job_that_fails_of_another_refusal_is_told_the_cure(dataset, script, cure):
    result = dataset.shell(script, "--quiet", check=False)
    assert result.returncode and cure in result.stderr and result.stdout.count("4444") <= 1


def test_changes_are_announced_listed_exported_and_discarded(dataset, tmp_path):
    script = (
        "echo x > a/new; echo y >> four; rm c/three; mv a/b moved; mkdir empty; ln -s four link; : > t; rm t"
    )
    first = dataset.shell(script).stderr
    assert "3 added, 1 changed, 2 removed, 1 moved, 8 B" in first and "earlier" not in first
    listed = dataset.command("list", dataset.source).stdout
    assert [line.split(None, 1) for line in listed.splitlines()] == [
        ["removed", "a/b/"],
        ["added", "a/new"],
        ["removed", "c/three"],
        ["added", "empty/"],
        ["changed", "four"],
        ["added", "link"],
        ["moved", "moved/ from a/b/"],
    ]
    assert str(dataset.source) in dataset.command().stdout

    mdsfs("cache", "clear")
    second = dataset.shell("cat a/new link moved/two", "--quiet")
    assert second.stdout == "x\n4444y\n22"
    (line,) = second.stderr.splitlines()
    assert (
        "earlier changes" in line
        and run("sh", "-c", f"{MDSFS} {line.split('see mdsfs ')[1]}").stdout == listed
    )

    assert "c/three" in dataset.command("export", dataset.source, tmp_path / "out").stdout
    assert (tmp_path / "out/link").read_bytes() == b"4444y\n" and (tmp_path / "out/empty").is_dir()
    assert "empty folder" in dataset.command("export", dataset.source, tmp_path / "out", check=False).stderr

    assert dataset.command("discard", dataset.source, "four", "../format", check=False).returncode == 1
    assert dataset.command("list", dataset.source).stdout == listed
    dataset.command("discard", dataset.source, "./four", "c//./three/")
    assert dataset.shell("cat four c/three a/new").stdout == "4444333x\n"
    dataset.command("discard", dataset.source)
    last = dataset.shell(f"diff -r . {dataset.source}", "--quiet")
    assert last.stderr == "" and "no changes" in dataset.command().stdout


def test_a_run_refuses_a_source_that_has_changed_under_a_change(dataset):
    dataset.shell("echo mine > four; echo mine > five; echo mine > c/three-wal; true <> a/one")
    write_files(dataset.source, dict.fromkeys(["four", "five", "c/three", "a/one"], b"theirs"))
    refused = dataset.shell("echo ran", check=False)
    assert refused.returncode and not refused.stdout and ": c/three-wal, five, four. " in refused.stderr
    keep = refused.stderr.split("run: mdsfs ")[1].split(" [PATH")[0]
    run("sh", "-c", f"{MDSFS} {keep} ./four")
    assert ": c/three-wal, five. " in dataset.shell("true", check=False).stderr
    dataset.command("discard", dataset.source, "five", "c/three-wal")
    assert dataset.shell("cat four five a/one; ls c").stdout == "mine\ntheirstheirsthree\n"
    write_files(dataset.source, {"four": b"theirs again"})
    assert ": four. " in dataset.shell("true", check=False).stderr


def test_a_copy_that_another_job_is_taking_away_is_no_conflict(dataset, start):
    script = f"echo mine > {dataset.root}/ds/five; echo ready; exec sleep 600"
    job = start(harness.Process, *dataset.launcher("preload"), "sh", "-ec", script)
    job.wait_until(job.stdout)
    (folder,) = dataset.changes.iterdir()
    with open(folder / "lock", "r+b") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1)  # the guard, under which a copy loses its marker and then goes
        (folder / "files/four").write_bytes(FILES["four"])
        refresh = start(harness.Process, MDSFS, "refresh", dataset.root / "ds")
        time.sleep(0.5)
        (folder / "files/four").unlink()
    refresh.wait()


def test_a_running_job_is_not_given_a_conflict_or_robbed_of_its_changes(dataset):
    script = f"""exec 3>> four; echo theirs > {dataset.source}/four; ! {MDSFS} refresh .; echo x >&3; exec 3>&-
        ! {MDSFS} refresh .; ! {MDSFS} changes discard .; {MDSFS} changes keep . >&2; {MDSFS} refresh . >&2; cat four"""
    result = dataset.shell(script, front="both")
    assert result.stdout == "4444x\n"
    for cause in "has open for writing", "mdsfs changes keep", "nothing was discarded":
        assert cause in result.stderr


@pytest.mark.gvisor
def test_a_discarded_file_can_be_changed_again_and_is_then_safe_from_discard(dataset):
    dataset.shell("echo 1 >> four")
    dataset.command("discard", dataset.source, "four")
    result = dataset.shell(f"echo 2 >> four; ! {MDSFS} changes discard . >&2; cat four")
    assert result.stdout == "44442\n" and "nothing was discarded" in result.stderr


@pytest.mark.gvisor
def test_another_job_sees_the_first_change_and_a_lock_that_is_older_than_a_write(dataset):
    (dataset.source / "large").touch()
    os.truncate(dataset.source / "large", sharing.LARGE)
    script = """if True:
        import fcntl, os
        os.mkdir("ds/new")
        os.stat("other/new")
        first = os.open("ds/large", os.O_RDWR)
        fcntl.flock(first, fcntl.LOCK_SH)
        os.write(first, b"x")
        try:
            fcntl.flock(os.open("other/large", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("held")"""
    jobs = [
        *dataset.launcher("preload", "--no-fill", folder="other"),
        *dataset.launcher("preload", "--no-fill"),
    ]
    assert run(PYTHON, "-c", script, prefix=jobs, cwd=dataset.root).stdout == "held\n"


@pytest.mark.gvisor
@pytest.mark.parametrize("name", ["four", "large"])
def test_another_process_cannot_write_past_a_mapping_or_a_lock(dataset, name):
    (dataset.source / "large").write_bytes(b"4" * (5 << 20))
    script = """if True:
        import fcntl, subprocess, sys
        from sharing import libc, map_to_read
        def can_write():
            return subprocess.run(["sh", "-c", "printf x 1<> $0", sys.argv[1]]).returncode == 0
        mapped = map_to_read(sys.argv[1])
        print(can_write(), mapped.raw, can_write())
        libc.munmap(mapped, 3)
        with open(sys.argv[1], "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            print(can_write())
        print(can_write())"""
    launcher = dataset.launcher("preload", "--no-fill")
    result = run(PYTHON, "-BSc", script, dataset.root / "ds" / name, prefix=launcher, cwd=PROGRAMS)
    assert result.stdout.split() == ["False", "b'444'", "False", "False", "True"]
    assert f"mdsfs changes copy {dataset.root}/ds/{name}\n" in result.stderr


@pytest.mark.parametrize(("first", "second"), [("fuse", "preload"), ("preload", "fuse"), ("both", "both")])
def test_another_job_cannot_write_past_a_mapping_or_lock_a_locked_folder(dataset, first, second):
    script = """if True:
        import fcntl, mmap, os, subprocess
        def other(command):
            return subprocess.run(["sh", "-c", command], cwd="other", stderr=subprocess.DEVNULL).returncode == 0
        assert other("echo 1 > new; echo 1 >> a/one")
        for name in "four", "new", "a/one":
            with open(f"ds/{name}", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                before = mapped[:1]
                wrote = other(f"printf x 1<> {name}")
                assert mapped[:1] == (b"x" if wrote else before), name
                print(wrote)
        folder = os.open("ds/a", os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_SH)
        print(other("flock -ns a true"), other("flock -n a true"), other("flock -n c true"))
        fcntl.flock(folder, fcntl.LOCK_EX)
        print(other("flock -ns a true"))
        os.close(folder)
        print(other("flock -n a true"))"""
    jobs = [*dataset.launcher(second, folder="other"), *dataset.launcher(first)]
    result = run(PYTHON, "-Sc", script, prefix=jobs, cwd=dataset.root)
    printed = [word == "True" for word in result.stdout.split()]
    assert printed[:3] == [False, first != "fuse", first != "fuse"]
    assert f"mdsfs changes copy {dataset.root}/other/four\n" in result.stderr
    # The kernel keeps a lock on a folder of FUSE's to itself, so only the preload library sees one.
    assert "fuse" in (first, second) or printed[3:] == [True, False, True, False, True]


def test_the_first_change_waits_for_a_job_whose_server_is_being_replaced(dataset):
    script = """if True:
        import os, signal, threading
        server = int(os.getxattr("other", "user.mdsfs.pid"))
        supervisor = int(open(f"/proc/{server}/stat").read().rsplit(")")[-1].split()[1])
        os.kill(supervisor, signal.SIGSTOP)
        os.kill(server, signal.SIGKILL)
        threading.Timer(0.3, os.kill, (supervisor, signal.SIGCONT)).start()
        os.mkdir("ds/new")
        os.stat("other/new")"""
    jobs = [*dataset.launcher("preload", folder="other"), *dataset.launcher("preload")]
    run(PYTHON, "-Sc", script, prefix=jobs, cwd=dataset.root)


def test_a_cleaner_of_empty_folders_does_no_harm(dataset):
    dataset.shell("touch a/new; mkdir -p made/empty; rm -r c")
    listed = dataset.command("list", dataset.source).stdout
    clean = f"find {dataset.changes} -type d -empty -delete"
    run("sh", "-c", clean)
    assert dataset.command("list", dataset.source).stdout == listed
    assert (
        dataset.shell(f"ls . made; {clean}; echo x >> four").stdout.split()
        == ".: a four made made: empty".split()
    )


@pytest.mark.parametrize("front", ["fuse", "preload"])
def test_ctrl_c_ends_a_wait_for_a_copy_and_the_truncation_with_it(dataset, start, front):
    write_files(dataset.source, {"slow": bytes(3 << 20)})
    script = f"""import glob, os, time
try: os.truncate("ds/slow", 2 << 20)
except KeyboardInterrupt: print("ended")
while glob.glob("{dataset.changes}/*/work/*.copy.*"): time.sleep(0.02)
print(os.stat("ds/slow").st_size)"""
    launcher = dataset.launcher(front, "--no-fill", "--bandwidth-limit", "600K")
    job = start(harness.Process, PYTHON, "-c", script, prefix=launcher, cwd=dataset.root)
    job.wait_until(lambda: list(dataset.changes.glob("*/work/*.copy.*")), "the copy to begin")
    os.kill(job.pid, signal.SIGINT)
    assert job.wait().stdout.split() == ["ended", str(3 << 20)]


@pytest.mark.parametrize("front", ["both", "preload"])
def test_a_read_only_run_shows_the_source_and_names_what_it_refused(dataset, front):
    result = dataset.shell("! touch labels.cache; ! rm four; cat four", "--read-only", front=front)
    assert result.stdout == "4444" and "Read-only file system" in result.stderr
    assert "such as to labels.cache, four; to allow them, drop --read-only" in result.stderr


def test_changes_are_kept_in_the_data_folder_and_reading_leaves_nothing_there(dataset, sandbox):
    launcher = [MDSFS, "run", dataset.source, dataset.root / "ds", "--no-fuse", "--no-hook", "--"]
    kept = sandbox.folder / "data/mdsfs/changes"
    run("cat", dataset.root / "ds/four", prefix=launcher)
    assert not kept.exists()
    run("touch", dataset.root / "ds/new", prefix=launcher)
    assert [path.name for path in kept.glob("*/files/*")] == ["new"]
    (next(kept.iterdir()) / "format").write_text("mdsfs changes 3\n")
    assert "later mdsfs" in run("true", prefix=launcher, check=False).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--changes-dir", "source/a"], "inside the source"),
        (["--changes-dir", "ds/kept"], "inside the mount"),
        (["--changes-dir", "/proc/version/x"], "name a folder that you can write"),
        (["--changes-dir", ""], "is empty"),
        (["--changes-dir", "kept", "--read-only"], "drop one"),
    ],
)
def test_a_wrong_changes_folder_is_refused(dataset, options, cause):
    result = mdsfs("run", "source", "ds", "--no-fuse", *options, "--", "true", cwd=dataset.root, check=False)
    assert result.returncode and cause in result.stderr
    assert sorted(harness.list_files(dataset.source)) == sorted(FILES)


def test_a_launcher_does_not_join_a_daemon_that_would_show_it_other_files(dataset):
    for inner in (
        dataset.launcher("preload", "--read-only"),
        dataset.launcher("preload", changes="/tmp/other"),
    ):
        assert "another DIR" in run(*inner, "true", prefix=dataset.launcher("preload"), check=False).stderr


@pytest.fixture
def second_node(dataset, sshd, fuse):
    """The changes folder as another machine has it: through a network file system, with its own kernel caches."""
    if not shutil.which("sshfs"):
        pytest.skip("needs sshfs")
    remote, client = dataset.root / "remote", sshd.client()
    remote.mkdir()
    dataset.changes.mkdir()
    options = "dir_cache=no,attr_timeout=600,entry_timeout=600"
    run("sshfs", "-F", client.config, "-o", options, client.source(dataset.changes), remote)
    yield remote
    run("fusermount3", "-u", "-z", remote)


def test_another_node_sees_each_change_at_once(dataset, second_node, mount):
    first = mount(dataset.source, "--writable", "--changes-dir", dataset.changes)
    second = mount(dataset.source, "--writable", "--changes-dir", second_node)
    local = shutil.copytree(dataset.source, dataset.root / "local")
    steps = ["echo longer > four", "echo more >> four", "touch new", "rm a/one", "mv a z", "rm -r c; mkdir c"]
    for writer, step in [*((first, step) for step in steps), (second, "echo back >> z/b/two; mv new z")]:
        for folder in writer.dir, local:
            assert model.contents(first.dir) == model.contents(second.dir)
            run("sh", "-ec", step, cwd=folder)
        for name in [*FILES, "new"]:
            assert (first.dir / name).exists() == (second.dir / name).exists() == (local / name).exists()
        assert model.contents(first.dir) == model.contents(second.dir) == model.contents(local)
    assert "taken for dead" not in first.log()


def test_a_run_that_writes_nothing_does_not_need_its_home_to_answer(dataset, second_node):
    (server,) = map(int, run("pgrep", "-f", f"^sshfs .* {second_node}$").stdout.split())
    launcher = [MDSFS, "run", dataset.source, dataset.root / "ds", "--no-hook", "--"]
    script = f"kill -STOP {server}; cat ds/four; env -u LD_PRELOAD cat ds/a/one"
    try:
        result = run(
            "sh", "-ec", script, prefix=launcher, cwd=dataset.root, env={"XDG_DATA_HOME": second_node}
        )
    finally:
        os.kill(server, signal.SIGCONT)
    assert result.stdout == "44441" and not list(dataset.changes.iterdir())


def test_a_program_that_bypasses_the_library_sees_what_one_with_it_wrote(dataset):
    plain = "env -u LD_PRELOAD"
    script = (
        f"{plain} ls . a > /dev/null; ! {plain} cat a/new; echo 1 > a/new; {plain} sh -c 'echo 2 >> a/new'"
    )
    assert dataset.shell(f"{script}; echo 3 >> a/new; {plain} cat a/new", front="both").stdout == "1\n2\n3\n"


@pytest.mark.parametrize("front", ["fuse", "preload"])
def test_a_full_disk_fails_the_writer_and_loses_nothing(dataset, front):
    write_files(dataset.source, {"large": bytes(range(251)) * 20_000})
    dataset.changes.mkdir()
    if run("mount", "-t", "tmpfs", "-o", "size=1m", "small", dataset.changes, check=False).returncode:
        pytest.skip("only root can make a small disk")
    try:
        script = f"""echo kept > kept; ! dd if=kept of=large conv=notrunc; cmp large {dataset.source}/large
            ! dd if=/dev/zero of=filler bs=64k; rm filler; echo again >> kept; cat kept"""
        result = dataset.shell(script, front=front)
        assert result.stdout == "kept\nagain\n" and result.stderr.count(os.strerror(errno.ENOSPC)) == 2
        assert "goes with this container" in result.stderr and "and kept" not in result.stderr
        assert not list(dataset.changes.glob("*/work/*.copy.*"))
    finally:
        run("umount", "--lazy", dataset.changes)


@pytest.mark.parametrize("front", ["fuse", "preload"])
def test_after_a_kill_of_everything_what_was_synced_is_there_and_no_half_copy(dataset, start, sandbox, front):
    write_files(dataset.source, {"large": bytes(range(251)) * 80_000})
    script = "cd ds; echo synced | dd of=synced conv=fsync; echo x >> large"
    launcher = dataset.launcher(front, "--no-fill", "--bandwidth-limit", "200K")
    job = start(harness.Process, "sh", "-ec", script, prefix=launcher, cwd=dataset.root)
    job.wait_until(lambda: list(dataset.changes.glob("*/work/*.copy.*")), "the copy to begin")
    kill_all(sandbox.processes(), signal.SIGSTOP)
    kill_all(sandbox.processes())
    job.close()
    wait_for(lambda: not sandbox.processes(), "the daemon to end")
    assert dataset.shell(f"cat synced; cmp large {dataset.source}/large", front=front).stdout == "synced\n"
    assert not list(dataset.changes.glob("*/work/*.copy.*"))


def test_unchanged_files_are_still_prefetched(tmp_path, mount, reader):
    tree = harness.make_tree(tmp_path / "data", 60)
    m = mount(tree, "--writable", "--no-fill")
    (m.dir / "folder0/labels.cache").write_bytes(b"new")
    harness.mds_schedule(m.dir, "--rank=0", "--world-size=1", "--seed=0", "--epochs=1", "--extensions=bin")
    wait_for(lambda: all(m.xattr("cached", name) == "1" for name in harness.list_files(tree)), "the prefetch")
    reader(m.dir, tree).finish()
    assert m.stats()["hits"] == m.stats()["opens"] == 60


def test_a_list_of_samples_has_the_changes(dataset):
    dataset.shell("touch a/new.png c/new.png")
    printed = dataset.shell(f"{harness.MDS_SCHEDULE} . --print --rank=0 --world-size=1 --epochs=1").stdout
    assert sorted(printed.split()) == ["a/new.png", "c/new.png"]


def test_discard_does_not_take_a_folder_in_a_mount_for_the_whole_source(dataset):
    result = dataset.shell(f"touch new; ! {MDSFS} changes discard a; ls new")
    assert result.stdout == "new\n" and "name the mount itself" in result.stderr


def test_a_folder_is_told_from_another_that_was_named_alike(dataset, tmp_path):
    for home in "x", "y":
        write_files(tmp_path / home / "u", FILES)
        options = "--no-fuse", "--no-hook", "--changes-dir", dataset.changes
        mdsfs("run", "./u", "ds", *options, "--", "touch", f"ds/{home}", cwd=tmp_path / home)
    dataset.command("discard", "./u", cwd=tmp_path / "x")
    assert [dataset.command("list", tmp_path / home / "u").stdout.split() for home in "xy"] == [
        [],
        ["added", "y"],
    ]


def test_a_source_that_holds_the_default_folder_is_read_only(dataset):
    launcher = [MDSFS, "run", dataset.source, dataset.root / "ds", "--no-hook", "--"]
    env = {"XDG_DATA_HOME": dataset.source / "data"}
    result = run("touch", dataset.root / "ds/new", prefix=launcher, env=env, check=False)
    assert result.returncode and "--changes-dir outside the source" in result.stderr
    assert not (dataset.source / "data").exists()
