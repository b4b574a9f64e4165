"""Finding a program's order in its memory: first the logic, with no mount, then whole jobs."""

import json
import os
import re
import sys
import time
from unittest import mock

import harness
import pytest
from harness import PROGRAMS

HERE = PROGRAMS / "search"
PACKAGE = {"PYTHONPATH": harness.ROOT / "src/python"}
sys.path += [str(HERE), str(harness.ROOT / "src/python")]

import holders  # noqa: E402
import look_cases  # noqa: E402
from mdsfs._search import searcher  # noqa: E402
from mdsfs._search.look import Answer  # noqa: E402


def test_each_way_to_hold_an_order_is_foreseen_exactly(torch_python):
    """In each Python, since what can be seen of a running function differs between versions."""
    found = json.loads(harness.run(torch_python, HERE / "looks.py", env=PACKAGE).stdout)
    ran = {name: row for name, row in found.items() if "skipped" not in row}
    assert {
        name: row for name, row in ran.items() if not 300 < row["opened"] == row["right"] == row["foreseen"]
    } == {}
    # With a turn, a program could find that the search holds an array, which then refuses to be resized.
    assert [name for name, row in ran.items() if row["turns"]] == []
    absent = {"needs pandas", "needs polars", "needs pyarrow"} if torch_python == harness.PYTHON else set()
    assert {row["skipped"] for row in found.values() if "skipped" in row} <= absent
    assert found.keys() == holders.PROGRAMS.keys()


@pytest.mark.parametrize("name", look_cases.CASES)
def test_a_look(name):
    """In a Python of its own: pytest's memory, which differs from run to run, would be searched too."""
    harness.run(harness.PYTHON, HERE / "look_cases.py", name, env=PACKAGE)


BUILDS_TUPLES = """
import sys, threading
from mdsfs._search import memory

def look_at_every_chance():
    def let_it_build(*_):
        if threading.current_thread() is looker:
            turns[0].release()
            turns[1].acquire()

    sys.addaudithook(lambda event, _: event != "builtins.id" or len(ids) > 9 or ids.append(let_it_build()))
    sys.setprofile(let_it_build)
    for whole_heap in False, True:
        found.append(any(loop is numbers for loop in memory._loops(whole_heap)))
    sys.setprofile(None)
    found.append(None)
    turns[0].release()

def count():
    while None not in found:
        turns[0].acquire()
        yield from range(30)
        turns[1].release()

turns, found, ids, numbers = [threading.Semaphore(0), threading.Semaphore(0)], [], [], count()
looker = threading.Thread(target=look_at_every_chance, daemon=True)
looker.start()
while tuple(number for _, number in zip(range(20), numbers)):
    pass
print(found[1])
"""


def test_a_look_that_loses_its_turn_holds_no_tuple_that_is_being_built():
    """Python raises SystemError where it has to resize one that something else refers to."""
    assert harness.run(harness.PYTHON, "-c", BUILDS_TUPLES, env=PACKAGE).stdout == "True\n"


def test_failed_looks_take_under_a_hundredth_of_the_time(monkeypatch):
    now, spent = 0.0, 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    budget = searcher.Budget(now)
    while now < 100:
        now += 0.025
        if budget.left() > 0:
            budget.spend(0.1)
            spent += 0.1
    assert 0.1 < spent < 0.4  # there are two such budgets


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    names = [path[1:] for path in holders.images("")]
    names += [name.replace("images", "labels").replace(".jpg", ".txt") for name in names]
    root = harness.write_files(
        tmp_path_factory.mktemp("tree"), {**dict.fromkeys(names, b"x"), "shards/0.bin": b""}
    )
    os.truncate(root / "shards/0.bin", 5 << 20)
    for number in range(1, 40):
        os.link(root / "shards/0.bin", root / f"shards/{number}.bin")
    return root


def job(m, name, *options, python=harness.PYTHON):
    result = harness.mdsfs("run", "--quiet", *options, "--", python, HERE / "jobs.py", name, m.dir)
    assert result.stderr == ""
    return m.stats()


@pytest.mark.parametrize(
    ("name", "opens"),
    [
        ("epochs", 1000),
        ("longer_than_one_look", 5000),
        ("threads", 1000),
        ("pool_that_is_handed_each_path", 1000),
        ("another_program_for_each_batch", 400),
        ("numbers_alone", 1000),
    ],
)
def test_a_job_is_foreseen_after_a_few_misses(mount, tree, name, opens):
    stats = job(mount(tree, "--no-fill"), name)
    assert stats["opens"] == opens and stats["scheduled"] >= 0.8 * opens, stats["schedules"]
    assert all(re.match(r"found in memory: [\d,]+ n", row["origin"]) for row in stats["schedules"])


def test_forked_workers_search_for_themselves_and_python_warns_of_no_thread(mount, tree, torch_python):
    stats = job(mount(tree, "--no-fill"), "forked_workers", "--no-preload", python=torch_python)
    assert stats["scheduled"] >= 800 and len({row["publisher"] for row in stats["schedules"]}) >= 2


def test_shards_are_foreseen_from_the_first_also_after_a_false_start(mount, tree):
    rows = job(mount(tree, "--no-fill"), "shards_after_a_peek")["schedules"]
    assert [(row["origin"], row["predicted"]) for row in rows][-1] == ("found in memory: 10 names", 9)


def test_shards_are_found_though_a_wrong_guess_has_brought_their_starts(mount, tree):
    rows = job(mount(tree, "--no-fill"), "lists_side_by_side_after_a_peek")["schedules"]
    assert "found in memory: 5 names" in [row["origin"] for row in rows]


def test_a_list_of_shards_that_overtakes_the_others_is_still_in_order():
    lists = [[f"/{10 * stream + turn}" for turn in range(6)] for stream in range(3)]
    found = [
        Answer([(path,) for path in paths], frozenset([number]), 5, False, "")
        for number, paths in enumerate(lists)
    ]
    files = mock.Mock(number=lambda path: int(path[1:]))
    with mock.patch.object(searcher, "Schedule"):
        feed = searcher.Feed(files, "", found[0], True, 0)
    feed.add(searcher._in_turns(found), [paths[0] for paths in lists])
    assert list(map(feed.foresaw, [21, 22, 23, 24, 1, 99, 15])) == [True] * 5 + [None, False]


def test_it_keeps_out_of_an_order_that_was_announced(mount, tree):
    stats = job(mount(tree, "--no-fill"), "announced")
    assert stats["misses"] >= 3 and [row["origin"] for row in stats["schedules"]] == ["mdsfs.publish"]
