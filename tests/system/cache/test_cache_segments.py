"""Small samples in segments."""

import os

import harness
import pytest
from harness import assert_same_tree, make_tree, mdsfs, shuffled_order
from test_cache import MIB, cut, disk_use, flip, objects, zero


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return make_tree(tmp_path_factory.mktemp("trees") / "data", 200, size=(1, 30_000))


@pytest.fixture
def cache(mount, tree, tmp_path):
    """Holds all of `tree`."""
    with mount(tree, "--cache-size=32M", cache=tmp_path / "cache") as m:
        m.command("warm")
    return m.cache


def test_many_samples_share_a_file_and_any_later_mount_finds_them(mount, tree, cache, tmp_path):
    assert len(objects(cache)) < 16
    assert mdsfs("cache", "list", "--cache-dir", cache).stdout.splitlines()[1].split()[3] == "200"
    assert_same_tree(mount(tree, "--offline", "--threads=4", cache=cache).dir, tree)
    ds = tmp_path / "ds"
    script = f"diff -r {ds} {tree}; diff -r {ds} {tree}"  # the second asks the server nothing
    mdsfs("run", tree, ds, "--no-fuse", "--offline", "--cache-dir", cache, "--", "sh", "-ec", script)


def test_short_runs_add_to_one_file(tree, tmp_path):
    ds, cache = tmp_path / "ds", tmp_path / "cache"
    for name in shuffled_order(tree)[:10]:
        mdsfs(
            "run",
            tree,
            ds,
            "--no-fuse",
            "--no-fill",
            "--cache-dir",
            cache,
            "--",
            "cmp",
            ds / name,
            tree / name,
        )
    assert len(objects(cache)) == 1
    assert "10 files checked, 0 damaged" in mdsfs("cache", "verify", "--cache-dir", cache).stdout


@pytest.mark.parametrize("options", [[], ["--no-fuse"]], ids=["fuse", "no fuse"])
def test_a_descriptor_is_the_sample_alone_whatever_is_done_with_it(tree, cache, tmp_path, options):
    ds = tmp_path / "ds"
    program = harness.PYTHON, harness.PROGRAMS / "stand_ins.py", ds, tree, cache
    script = f'{harness.MDSFS} warm --quiet {ds}; exec "$@"'
    mdsfs("run", tree, ds, *options, "--cache-dir", cache, "--", "sh", "-ec", script, "sh", *program)


@pytest.mark.parametrize("prefix", [[], [harness.MDSFS, "run", "--"]], ids=["fuse", "preload"])
def test_a_sample_that_is_read_from_the_disk_brings_no_others_along(mount, tmp_path, prefix):
    def in_memory():
        return sum(map(int, harness.run("fincore", "-bno", "RES", *objects(m.cache)).stdout.split()))

    tree = make_tree(tmp_path / "data", 400, size=(10_000, 150_000))
    names = shuffled_order(tree)[:200]
    wanted = sum((tree / name).stat().st_size for name in names)
    m = mount(tree, "--no-fill")
    m.command("warm")
    harness.drop_from_memory(m.cache)
    if in_memory() > wanted / 10:
        pytest.skip("this file system keeps its files in memory")
    read = "import sys\nfor path in sys.argv[1:]: open(path, 'rb').read()"
    harness.run(*prefix, harness.PYTHON, "-c", read, *(m.dir / name for name in names))
    assert in_memory() < 1.1 * wanted


def test_damage_is_found_by_a_mount_and_by_verify(mount, tree, cache):
    def harm():
        largest = sorted(objects(cache), key=lambda path: -path.stat().st_size)
        for damage, path in zip([flip, zero, cut, os.unlink], largest):
            damage(path)

    def verify():
        return mdsfs("cache", "verify", "--cache-dir", cache, check=False)

    harm()
    with mount(tree, "--cache-size=32M", cache=cache) as m:
        assert_same_tree(m.dir, tree)
        m.command("warm")
        stats = m.stats()
        assert stats["damaged"] >= 2 and stats["errors"] == 0 and stats["fetches"] < 150
    assert "200 files checked, 0 damaged" in verify().stdout
    harm()
    assert verify().returncode == 1 and verify().returncode == 0


def test_verify_stops_a_running_mount_from_serving_what_was_damaged_under_it(mount, tree, cache):
    m = mount(tree, "--cache-size=32M", cache=cache)
    m.command("warm")  # which verifies each, and leaves none in the kernel's cache
    flip(max(objects(cache), key=lambda path: path.stat().st_size))
    assert "1 damaged" in mdsfs("cache", "verify", "--cache-dir", cache, check=False).stdout
    assert_same_tree(m.dir, tree)
    assert m.stats()["fetches"] == 1


def test_what_is_being_warmed_survives_the_eviction_of_its_neighbours(mount, reader, tmp_path):
    tree = make_tree(tmp_path / "data", 600, size=10_000, folders=2)
    with mount(tree, "--cache-size=4M", "--no-fill", cache=tmp_path / "cache") as m:
        reader(m.dir, tree, shuffled_order(tree)).finish()
        mdsfs("warm", m.dir / "folder0")
        assert m.stats()["evictions"] > 0 and m.stats()["damaged"] == 0 and disk_use(m.cache) <= 4 * MIB
    assert_same_tree(mount(tree, "--offline", cache=m.cache).dir / "folder0", tree / "folder0")


def test_a_cache_that_was_empty_at_the_mount_evicts_whole_segments(mount, reader, tmp_path):
    tree = make_tree(tmp_path / "data", 600, size=10_000)
    m = mount(tree, "--cache-size=4M", "--no-fill")
    names = shuffled_order(tree)
    reader(m.dir, tree, names[:500]).finish()

    def evicted_for(name):
        before = m.stats()["evictions"]
        mdsfs("warm", m.dir / name)
        return m.stats()["evictions"] - before

    assert any(evicted_for(name) >= 5 for name in names[500:530])


def test_old_versions_make_way_and_their_neighbours_stay(mount, tmp_path):
    tree = make_tree(tmp_path / "data", 300, size=10_000, folders=2)
    m = mount(tree, "--cache-size=4M", "--no-fill", cache=tmp_path / "cache")
    m.command("warm", "--from", "-", input="\n".join(shuffled_order(tree)))
    for path in (tree / "folder1").iterdir():
        path.write_bytes(os.urandom(10_001))
    m.unmount()
    m = mount(tree, "--cache-size=4M", "--no-fill", cache=m.cache)
    m.command("warm")
    assert m.stats()["fetches"] == 150 and disk_use(m.cache) <= 4 * MIB
