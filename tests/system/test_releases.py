"""The two promises: what a release stored opens whole, and what was written against it works.

stored/record.py made each stored/*.tar.xz, and stored/interface.json, with a real build of the release.
"""

import shlex

import harness
import pytest
from harness import assert_same_tree
from stored import interface, record

FIRST = "a2c949e"
RELEASES = sorted(path.name.partition(".")[0] for path in record.HERE.glob("*.tar.xz"))


def unpack(name, folder):
    harness.run("tar", "--xattrs", "--no-same-owner", "-xf", record.HERE / f"{name}.tar.xz", "-C", folder)
    return folder


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    return unpack(request.param, tmp_path)


def tree_of(release, name):
    return release / ("server/loose" if name == "loose" else "data")


def test_its_packed_datasets_and_indexes_open(mount, release):
    for name in record.SOURCES:
        for options in [], ["--index", release / "indexes" / name]:
            m = mount(*record.source(release, name), *options)
            assert_same_tree(m.dir, tree_of(release, name))
            m.unmount()


def test_its_cache_serves_everything_with_no_source(mount, release):
    harness.mdsfs("cache", "verify", "--cache-dir", release / "cache")
    for name in record.SOURCES:
        m = mount(*record.source(release / "nowhere", name), "--offline", cache=release / "cache")
        assert_same_tree(m.dir, tree_of(release, name))
        m.unmount()


@pytest.mark.parametrize("name", [name for name in RELEASES if name != FIRST])
def test_its_changes_show(mount, tmp_path, name):
    release = unpack(name, tmp_path)
    m = mount(*record.source(release, "loose"), "--writable", "--changes-dir", release / "changes")
    assert_same_tree(m.dir, release / "changed")


def test_its_own_libmds_publishes_a_schedule_that_is_followed(mount, release):
    arguments = shlex.split((release / "libmds/build/arguments").read_text())
    program = record.compile_program(release, release / "program", *arguments)
    m = mount(*record.source(release, "loose"))
    assert interface.c_program(program, m) == interface.recorded()["program.c"]
    assert m.stats()["scheduled"] == 6


def test_every_option_key_symbol_and_result_is_still_there(mount, tmp_path):
    first = unpack(FIRST, tmp_path)
    program = record.compile_program(first, first / "program", harness.BUILD / ".libs/libmds.so")
    today = interface.observe(mount(*record.source(first, "loose")), program, harness.ROOT / "src/python")
    lost = {topic: facts - today.get(topic, set()) for topic, facts in interface.recorded().items()}
    assert {topic: facts for topic, facts in lost.items() if facts} == {}


def test_the_first_python_package_works_with_todays_libmds(mount, tmp_path):
    first = unpack(FIRST, tmp_path)
    facts = dict(interface.python_program(first / "python", mount(*record.source(first, "loose"))))
    assert facts["program.py"] == interface.recorded()["program.py"]
