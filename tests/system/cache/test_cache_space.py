"""The cache leaves the user room: on a small disk, under a quota, and where files are memory."""

import json
import os
import shutil

import harness
import pytest
from harness import PROGRAMS, make_tree, mdsfs, run, wait_for
from test_cache import MIB, disk_use, objects

DISK = 24 * MIB


@pytest.fixture
def small_disk(tmp_path):
    """small_disk(kind, *options) is a file system of about DISK bytes."""
    folder = harness.write_files(tmp_path / "disk", {})

    def make(kind="tmpfs", *options):
        device, options = "small", [f"size={DISK}", *options]
        if kind == "ext4":
            device, options = tmp_path / "image", ["loop"]
            run(
                "mkfs.ext4",
                "-q",
                "-m0",
                "-b4096",
                "-O^has_journal",
                device,
                f"{DISK // MIB + 2}M",
                check=False,
            )
        if run("mount", "-t", kind, "-o", ",".join(options), device, folder, check=False).returncode:
            pytest.skip(f"needs root, and the means to make a small {kind}")
        return folder

    yield make
    run("umount", "--lazy", folder, check=False)


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """Two that are larger than the disk."""
    root = tmp_path_factory.mktemp("trees")
    large = harness.write_files(root / "large", {"large": os.urandom(40 * MIB)})
    return {"small files": make_tree(root / "small", 150, size=200_000), "a large file": large}


@pytest.fixture(scope="module")
def odd_disk(tmp_path_factory):
    """odd_disk(folder, kind) is an environment for a mount; see odd-disk.c."""
    shim = tmp_path_factory.mktemp("shim") / "odd-disk.so"
    run("cc", "-shared", "-fPIC", "-o", shim, PROGRAMS / "odd-disk.c", "-ldl")
    return lambda folder, kind: {"LD_PRELOAD": shim, "ODD_DISK": folder, "ODD_KIND": kind}


def free(disk):
    return shutil.disk_usage(disk).free


def fill(m, tree):
    def is_full():
        run("diff", "-r", m.dir, tree)
        # The gauge tells only of the latest read, and the kernel keeps what it has read once.
        return m.stats()["cache_full"] or "room on that disk for your own files" in m.log()

    wait_for(is_full, "the cache to fill")


def write_checkpoint(disk, size):
    """No faster than the cache makes way."""
    with open(disk / "checkpoint", "wb", buffering=0) as file:
        for _ in range(size // MIB):
            wait_for(lambda: free(disk) > MIB + MIB // 8, "the cache to give space back")
            assert file.write(bytes(MIB)) == MIB


@pytest.mark.parametrize("kind, data", [("tmpfs", "small files"), ("ext4", "a large file")])
def test_it_makes_way_for_the_users_files_whatever_its_size_and_grows_again(
    mount, small_disk, trees, kind, data
):
    disk, tree = small_disk(kind), trees[data]
    m = mount(tree, "--cache-size=1G", "--no-fill", cache=disk / "cache")
    fill(m, tree)
    wait_for(lambda: disk_use(m.cache) > DISK / 2)
    assert free(disk) > DISK / 6
    write_checkpoint(disk, 18 * MIB)
    harness.assert_same_tree(m.dir, tree)
    assert m.log().count("warning") == m.log().count("room on that disk for your own files") == 1
    assert "the disk can spare" in m.command("warm", check=False).stderr

    (disk / "checkpoint").unlink()
    wait_for(lambda: m.stats()["cache_limit"] > DISK / 2, "the limit to rise")
    assert m.stats()["errors"] == 0


def test_datasets_that_are_not_mounted_make_way_first(mount, small_disk, tmp_path):
    disk = small_disk()
    for name in "idle", "mounted":
        m = mount(make_tree(tmp_path / name, 40, size=200_000), "--cache-size=1G", cache=disk / "cache")
        m.command("warm")
        if name == "idle":
            m.unmount()
    write_checkpoint(disk, 9 * MIB)
    wait_for(lambda: free(disk) > 3 * MIB)
    assert 40 < len(objects(m.cache)) < 70 and m.stats()["cache_bytes"] > 40 * 200_000


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_disk_that_is_full_at_the_mount_gets_space_back(mount, small_disk, tmp_path, kind):
    disk = small_disk(kind)
    with mount(make_tree(tmp_path / "earlier", 50, size=200_000), cache=disk / "cache") as earlier:
        earlier.command("warm")
    run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", check=False)
    with mount(tmp_path / "earlier", "--offline", cache=disk / "cache") as offline:
        offline.command("warm", "--from", "-", input="folder0/00000.bin")  # which waits for the survey
    assert len(objects(disk / "cache")) == 50
    mount(make_tree(tmp_path / "data", 1), cache=disk / "cache")
    wait_for(lambda: free(disk) > 2 * MIB, "space")


@pytest.mark.parametrize("kind", ["user", "group"])
def test_the_default_is_half_of_what_a_quota_leaves(mount, small_disk, odd_disk, trees, kind):
    disk = small_disk()
    write_checkpoint(disk, 4 * MIB)
    m = mount(trees["small files"], "--no-fill", cache=disk / "cache", env=odd_disk(disk, kind))
    assert m.stats()["cache_limit"] == pytest.approx(10 * MIB, rel=0.02)
    fill(m, trees["small files"])
    assert free(disk) > 9.9 * MIB and "warning" not in m.log()
    doctor = mdsfs("doctor", "--cache-dir", m.cache, env=odd_disk(disk, kind), check=False)
    assert " MiB free" in doctor.stdout


@pytest.mark.parametrize("data", ["small files", "a large file"])
def test_a_quota_that_shows_only_by_a_refusal_gets_space_back(mount, small_disk, odd_disk, trees, data):
    disk = small_disk()
    m = mount(trees[data], "--no-fill", cache=disk / "cache", env=odd_disk(disk, "hidden"))
    fill(m, trees[data])
    wait_for(lambda: free(disk) > DISK / 6, "space")
    write_checkpoint(disk, 15 * MIB)
    assert m.stats()["errors"] == 0


def test_the_user_can_still_make_files_where_their_number_is_limited(mount, small_disk, tmp_path):
    disk, tree = small_disk("tmpfs", "nr_inodes=240"), make_tree(tmp_path / "data", 300, size=60_000)
    harness.write_files(disk, {f"earlier{number}": b"" for number in range(100)})
    m = mount(tree, "--no-fill", "--cache-size=4M", cache=disk / "cache")  # a sample to a segment
    fill(m, tree)
    wait_for(lambda: len(objects(m.cache)) > 20)
    harness.write_files(disk, {str(number): b"x" for number in range(10)})


def test_more_samples_than_that_are_all_cached(mount, small_disk, tmp_path):
    disk, tree = small_disk("tmpfs", "nr_inodes=240"), make_tree(tmp_path / "data", 1000, size=100)
    with mount(tree, cache=disk / "cache") as m:
        m.command("warm")
    assert len(objects(m.cache)) <= 20
    harness.assert_same_tree(mount(tree, "--offline", cache=m.cache).dir, tree)


def test_a_small_file_costs_less_than_a_record_of_zfs(mount, small_disk, odd_disk, tmp_path):
    disk = small_disk()
    m = mount(make_tree(tmp_path / "data", 300, size=3000), cache=disk / "cache", env=odd_disk(disk, "zfs"))
    m.command("warm")
    assert m.stats()["cache_bytes"] < 2 * disk_use(m.cache)


@pytest.mark.parametrize("kind", ["tmpfs", "ramfs"])
def test_a_cache_in_memory_keeps_within_the_jobs_limit(start, small_disk, tmp_path, kind):
    """The job is shown a control group that is made of plain files, in both versions."""
    disk, ds, groups = small_disk(kind), tmp_path / "ds", tmp_path / "groups"
    limits, uses = (
        ["memory.max", "memory/memory.limit_in_bytes"],
        ["memory.current", "memory/memory.usage_in_bytes"],
    )

    def show(names, size):
        harness.write_files(groups, dict.fromkeys(names, b"%d\n" % size))

    show(limits, 1000 * MIB)
    show(uses, 992 * MIB)
    prefix = "unshare", "--mount", "sh", "-c", f'mount --bind {groups} /sys/fs/cgroup && exec "$@"', "sh"
    script = f"diff -r {ds} {tmp_path}/data; echo read; exec sleep 600"
    command = make_tree(tmp_path / "data", 40, size=200_000), ds, "--no-fuse", "--cache-dir", disk
    job = start(harness.Process, harness.MDSFS, "run", *command, "--", "sh", "-ec", script, prefix=prefix)
    job.wait_until(job.stdout)
    assert json.loads(mdsfs("stats", "--json", ds).stdout)["cache_limit"] == pytest.approx(4 * MIB, rel=0.05)
    wait_for(lambda: disk_use(disk) > 3.5 * MIB)
    show(uses, 1000 * MIB)
    wait_for(lambda: disk_use(disk) < 3.2 * MIB, "the cache to give memory back")
    assert "is memory" in mdsfs("doctor", "--cache-dir", disk, check=False).stdout
