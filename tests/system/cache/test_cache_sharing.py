"""One cache folder, and those who share it: users, datasets, mounts, and cleaners."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import harness
import pytest
from harness import make_tree, mdsfs, publish, run, shuffled_order, wait_for
from test_cache import MIB, disk_use, objects


@pytest.fixture
def scratch(ordinary_user):
    """A folder that both we and another user can write to."""
    if ordinary_user.uid == os.getuid():
        pytest.skip("only root can be two users")
    folder = Path(tempfile.mkdtemp(prefix="mdsfs-scratch-", dir="/tmp"))
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("we_are_first", [True, False])
def test_two_users_name_one_cache_folder(ordinary_user, scratch, we_are_first):
    tree = harness.write_files(scratch / "data", {"a": b"a cat\n"})
    cache = scratch / "local/mdsfs"
    users = [[], ordinary_user.prefix][:: 1 if we_are_first else -1]
    for number, prefix in enumerate(users * 2):
        ds = scratch / f"ds{number}"
        offline = ["--offline"] * (number >= 2)
        command = ["run", tree, ds, "--no-fuse", "--cache-dir", cache, *offline, "--", "cat", ds / "a"]
        assert mdsfs(*command, prefix=prefix).stdout == "a cat\n"
    owners = {(path.stat().st_uid, path.stat().st_mode & 0o777) for path in cache.iterdir()}
    assert owners == {(0, 0o700), (ordinary_user.uid, 0o700)}


def test_the_owner_of_the_cache_folder_cannot_swap_what_we_read(ordinary_user, scratch, start):
    tree = harness.write_files(scratch / "data", {"a": b"a cat\n"})
    cache, ds = scratch / "cache", scratch / "ds"
    ordinary_user.run("mkdir", "-m", "777", cache)
    script = (
        f"mdsfs warm --quiet {ds}; cat {ds}/a; until [ -e {scratch}/go ]; do sleep 0.05; done; cat {ds}/a"
    )
    command = ["run", tree, ds, "--no-fuse", "--cache-dir", cache, "--", "sh", "-ec"]
    job = start(
        harness.Process, harness.MDSFS, *command, script.replace("mdsfs warm", f"{harness.MDSFS} warm")
    )
    job.wait_until(job.stdout, "the first read")
    (ours,) = objects(cache)
    swap = f"mv {cache}/v1 {cache}/moved; mkdir -p {ours.parent}; echo a dog >{ours}"
    ordinary_user.run("sh", "-ec", swap)
    (scratch / "go").touch()
    assert job.wait().stdout == "a cat\na cat\n"


def delete_everything(cache):
    """A cleaner may fail to remove a folder, since a mount goes on adding to it."""
    run("rm", "-r", cache, check=False)


def delete_files_and_empty_folders(cache):
    run("find", cache, "-mindepth", "1", "-delete", check=False)


def delete_most_entries(cache):
    for path in objects(cache)[5:]:
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("clean", [delete_everything, delete_files_and_empty_folders, delete_most_entries])
def test_a_full_cache_fills_again_after_a_cleaner(mount, reader, tmp_path, clean):
    tree = make_tree(tmp_path / "data", 200, size=30_000)
    m = mount(tree, "--cache-size", "2M", "--no-fill")
    reader(m.dir, tree).finish()
    wait_for(lambda: disk_use(m.cache) > 1.5 * MIB and m.stats()["cache_full"])
    clean(m.cache)

    def has_filled():
        reader(m.dir, tree).finish()
        return disk_use(m.cache) > 1.5 * MIB

    wait_for(has_filled, "the cache to fill again")
    assert disk_use(m.cache) <= 2 * MIB and m.stats()["errors"] == 0


@pytest.mark.parametrize("clean", [delete_most_entries, delete_everything])
@pytest.mark.parametrize("other", ["reads too", "has gone"])
def test_so_does_one_that_two_mounts_share(mount, reader, tmp_path, clean, other):
    tree, cache = make_tree(tmp_path / "data", 200, size=30_000), tmp_path / "cache"
    mounts = [mount(tree, "--cache-size", "2M", "--no-fill", cache=cache) for _ in range(2)]

    def has_filled():
        for m in mounts:
            reader(m.dir, tree).finish()
        return disk_use(cache) > 1.5 * MIB

    wait_for(has_filled, "the cache to fill")
    if other == "has gone":
        mounts.pop().unmount()
    clean(cache)
    wait_for(has_filled, "the cache to fill again")
    assert disk_use(cache) <= 2 * MIB


def test_a_shortage_of_descriptors_loses_nothing_offline(mount, tmp_path):
    tree = harness.write_files(tmp_path / "data", {"small": b"x" * 5000, "large": os.urandom(5 * MIB)})
    first = mount(tree, cache=tmp_path / "cache")
    first.command("warm")
    first.unmount()
    m = mount(tree, "--offline", cache=tmp_path / "cache")
    pid = m.stats()["pid"]
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    for name in "small", "large":
        with pytest.raises(OSError, match="Input/output"):
            (m.dir / name).read_bytes()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    harness.assert_same_tree(m.dir, tree)
    assert m.stats()["damaged"] == 0


def test_a_second_dataset_gets_its_share_of_a_full_cache(mount, reader, tmp_path):
    trees = [make_tree(tmp_path / name, 150, size=60_000) for name in ("first", "second")]
    first, second = (mount(tree, "--cache-size", "8M", cache=tmp_path / "cache") for tree in trees)
    reader(first.dir, trees[0]).finish()
    wait_for(lambda: first.stats()["cache_bytes"] > 7 * MIB)

    def has_its_share():
        reader(second.dir, trees[1]).finish()
        return second.stats()["cache_bytes"] > 3.2 * MIB

    wait_for(has_its_share, "the second dataset's share", timeout=60)
    assert first.stats()["cache_bytes"] > 3.2 * MIB and disk_use(tmp_path / "cache") <= 8 * MIB
    harness.assert_same_tree(first.dir, trees[0])


@pytest.mark.threads
def test_mounts_that_start_together_fetch_the_data_once(mount, reader, relay, sshd, tmp_path):
    tree = make_tree(tmp_path / "data", 300, size=20_000)
    (tree / "large").write_bytes(os.urandom(6 * MIB))
    far = sshd.client(via=relay(sshd.port, rtt_ms=30))
    mounts = [mount(far.source(tree), *far.options, cache=tmp_path / "cache") for _ in range(3)]
    order = shuffled_order(tree)
    for m in mounts:
        publish(m.dir, order)
    for job in [reader(m.dir, tree, order) for m in mounts]:
        job.finish()
    assert sum(m.stats()["bytes_fetched"] for m in mounts) < 1.2 * mounts[0].stats()["dataset_bytes"]


@pytest.mark.threads
def test_only_as_much_of_a_large_file_goes_as_another_needs(mount, tmp_path):
    tree = harness.write_files(tmp_path / "data", {name: os.urandom(48 * MIB) for name in "ab"})
    m = mount(tree, "--cache-size", "80M", "--no-fill")
    for name in "ab":
        mdsfs("warm", m.dir / name)
    assert (m.xattr("cached", "a"), m.xattr("cached", "b")) == ("0", "1")
    assert 64 * MIB < disk_use(m.cache) <= 80 * MIB
    harness.assert_same_tree(m.dir, tree)
    assert m.stats()["bytes_fetched"] < (96 + 34) * MIB and m.stats()["damaged"] == 0
    m.unmount()
    assert "0 damaged" in mdsfs("cache", "verify", "--cache-dir", m.cache).stdout


def test_verify_finds_only_real_damage_in_a_file_that_has_lost_a_part(mount, tmp_path):
    tree = harness.write_files(tmp_path / "data", {"a": os.urandom(32 * MIB), "b": os.urandom(12 * MIB)})
    m = mount(tree, "--cache-size", "26M", "--no-fill")
    with open(m.dir / "a", "rb", buffering=0) as file:
        # Backwards and a block at a time, since the kernel may split a larger read into what looks like a stream.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for at in *range(271, 255, -1), *range(239, -1, -1):  # of the idlest chunk, only the start is fetched
            os.pread(file.fileno(), 65536, at * 65536)
    mdsfs("warm", m.dir / "b")
    m.unmount()
    (data,) = [path for path in objects(m.cache) if path.stat().st_size > 12 * MIB]
    sums = data.with_suffix(".map").stat().st_size // 8 - 4
    assert sums > data.stat().st_size // 65536 + 1, "the map has room for blocks that never came"

    def verify():
        return mdsfs("cache", "verify", "--cache-dir", m.cache, check=False).stdout

    assert "2 files checked, 0 damaged" in verify() and data.exists()
    next(path for path in objects(m.cache) if path.stat().st_size == 12 * MIB).unlink()
    assert "0 damaged" in verify(), "what a cleaner took is just not cached"
    os.truncate(data, MIB)
    assert "1 damaged" in verify() and not data.exists()
