"""Unit tests of what the hook learns from traces. None needs a mount, a fork or PyTorch."""

import functools
import os
import random
import sys
import time
from collections import Counter
from types import SimpleNamespace

import harness
import pytest

sys.path.insert(0, str(harness.ROOT / "src/python"))

from mdsfs._hook import evidence
from mdsfs._hook.holdings import held_by
from mdsfs._hook.planner import Hopeless, Planner, Refuted, Sample
from mdsfs._hook.rehearser import GUESSING
from mdsfs._hook.rules import PAGE, Learner
from mdsfs._hook.sites import Sites
from mdsfs._hook.task import Batch, Task
from mdsfs._hook.trace import GUESS, HIT, MISS, Access, Trace, split
from mdsfs._hook.waits import Waits

SIZE = 1 << 50


def access(offset, length, depth=1, key=1):
    return Access("f", key, SIZE, offset, offset + length, site=(depth, 1))


def pages(offset, length):
    return access(offset // PAGE * PAGE, -(-(offset + length) // PAGE) * PAGE - offset // PAGE * PAGE)


def opens(*paths):
    return [Access(path, hash(path), 100, 0, 100, site=(1, n)) for n, path in enumerate(paths, 1)]


def name(index):
    return f"{random.Random(index).getrandbits(40):x}"


class Dataset(SimpleNamespace):
    def __len__(self):
        return 3000


def learner_for(trace_of, dataset=None, count=24, size=3000, exists=bool):
    learner = Learner(dataset, lambda path: path if exists(path) else None)
    for index in random.Random(size).sample(range(size), count):
        learner.learn(index, trace_of(index), trace_of(index))
    return learner


def predicted(learner, index):
    return list(learner.predict(learner.rule, index).paths)


# ---- Rules ----


def test_a_row_at_a_fixed_stride_is_predicted_to_the_page():
    generator = random.Random(0)
    for _ in range(100):
        start, size, count = (
            generator.randrange(9000),
            generator.randrange(1, 300_000),
            generator.randint(1000, 10**6),
        )

        def row(index, noise=1, start=start, size=size):
            return [pages(start + index * size + random.Random(index).randrange(noise), size)]

        assert not learner_for(functools.partial(row, noise=20 * PAGE), size=count).rule
        (line,) = learner_for(row, count=40, size=count).rule.lines
        for index in generator.sample(range(count), 20):
            (real,), guess = row(index), line.at(index)
            assert abs(guess.offset - real.offset) < 2 * PAGE and abs(guess.end - real.end) < 2 * PAGE


def test_chunks_with_an_index_between_them_get_no_rule():
    assert not learner_for(lambda i: [access(i * 76800 + i // 57 * 3656 + 8, 76800)]).rule
    assert not learner_for(
        lambda i: [access((1 << 40) + i**3, 100)] * (i % 2) + [access(i * 76800 + 8, 76800)]
    ).rule


def test_a_rule_is_used_only_once_it_has_predicted_fresh_samples():
    def trace_of(index):
        return opens(f"/d/{index:05}.jpg")

    on_trial = learner_for(trace_of, count=9)
    assert on_trial.candidate and not on_trial.rule
    on_trial.learn(7, opens("/d/00007.jpg", "/d/extra"), [])
    assert not on_trial.candidate and not on_trial.rule
    learner = learner_for(trace_of, count=10)
    assert predicted(learner, 7) == ["/d/00007.jpg"]
    learner.refute()
    for index in range(20):
        learner.learn(index, trace_of(index), [])
    assert learner.candidate and not learner.rule, "it takes more to be believed a second time"


def test_chunk_files_that_threads_open_in_any_order_are_named_exactly():
    def paths(index):
        return {f"/z/{field}/c/{2 * index + hour}/0/0" for field in "tuvz" for hour in (0, 1)}

    learner = learner_for(lambda i: opens(*random.Random(i).sample(sorted(paths(i)), 8)))
    assert all(sorted(predicted(learner, i)) == sorted(paths(i)) for i in (0, 5, 999))


def test_a_list_and_a_changed_name_give_an_image_and_the_label_that_it_may_have():
    labels = {f"/d/labels/{name(i)}.txt" for i in range(0, 3000, 2)}
    dataset = Dataset(files=[(0, f"/d/images/{name(i)}.jpg") for i in range(3000)])

    def paths(index):
        return [dataset.files[index][1], f"/d/labels/{name(index)}.txt"]

    def exists(path):
        return path in labels or path.startswith("/d/images/") and path.endswith(".jpg")

    learner = learner_for(lambda i: opens(*filter(exists, paths(i))), dataset, 60, exists=exists)
    assert predicted(learner, 11) == paths(11) and str(learner.rule) == "dataset.files, up to 2 a sample"


@pytest.mark.parametrize(
    "layout",
    [
        ("/d/images/{a}/{b}.jpg", "/d/labels/{a}/{b}.txt"),
        ("{a}/{b}.jpg", "{a}/masks/{b}.png"),
        ("./{a}/rgb/{b}.jpg", "./{a}/depth/{b}.npy"),
        ("/d/{a}/image_{b}.jpg", "/d/{a}/mask_{b}.png"),
        ("/d/train/{a}/{b}.jpg", "/e/flat/{b}.jpg.json"),
        ("/d/left/{a}/{a}_{b}_leftImg8bit.png", "/d/gtFine/{a}/{a}_{b}_gtFine_labelIds.png"),
    ],
)
def test_a_second_files_path_is_spelled_from_the_firsts(layout):
    def paths(index):
        return [
            path.format(a=("ulm", "bonn", "bad-ems")[index % 3], b=index * 7919 % 10007) for path in layout
        ]

    files = {path for index in range(3000) for path in paths(index)}
    dataset = Dataset(files=[paths(index)[0] for index in range(3000)])
    learner = learner_for(lambda i: opens(*paths(i)), dataset, exists=files.__contains__)
    assert all(predicted(learner, index) == paths(index) for index in range(0, 3000, 7))


def test_a_path_is_spelled_from_several_fields_of_a_record():
    dataset = Dataset(rows=[SimpleNamespace(label=i % 10, name=name(i)) for i in range(3000)])
    files = [f"/data3/{row.label}/{row.name}.jpg" for row in dataset.rows]
    learner = learner_for(lambda i: opens(files[i]), dataset, exists=set(files).__contains__)
    assert all(predicted(learner, index) == [files[index]] for index in range(30))


def test_a_clip_is_every_file_in_its_folder(monkeypatch):
    clips = {f"/d/{name(i)}/": sorted(name(i + k / 16) for k in range(2 + i % 7)) for i in range(3000)}
    monkeypatch.setattr(os, "listdir", lambda folder: clips.get(folder, []))

    def frames(index):
        return [f"/d/{name(index)}/{frame}" for frame in clips[f"/d/{name(index)}/"]]

    dataset = Dataset(names=[name(i) for i in range(3000)])
    learner = learner_for(lambda i: opens(*frames(i)), dataset, count=10)
    assert predicted(learner, 6) == frames(6) and str(learner.rule) == "dataset.names, by whole folders"
    assert not learner_for(lambda i: opens(*frames(i)[1:]), dataset).rule


# ---- Call sites ----


def test_a_large_file_that_is_read_through_counts_as_a_file():
    through = [Access("big", 2, 8 << 20, start << 20, start + 1 << 20) for start in range(8)]
    files, runs = split([*through, access(5, 5), access(10, 5)])
    assert files == ["big"] and runs == [access(5, 10)]


def test_a_miss_is_final_until_a_sample_reads_on():
    sites = Sites()
    for index in range(8):
        assert not sites.plans[2, 1].is_final and not sites.last
        start = index + 1 << 30
        trace = [access(index * PAGE, 16), access(start, 90_000, 2), access(start + 90_000, PAGE, 3)]
        sites.learn(trace, trace, [], set())
    assert sites.plans[1, 1][:2] == (0, False) and sites.plans[2, 1][:2] == (PAGE, True)
    sites.learn([*trace, access(77, 8, 4)], trace, [], set())
    assert sites.last == (3, 1), "what followed was here already"
    trace.append(access(77, 8, 4))
    sites.learn(trace, trace, [], set())
    assert not sites.plans[2, 1].is_final and not sites.last


def test_each_threads_read_is_final_by_itself():
    sites = Sites()
    for index in range(4):
        trace = [access(index << 20, 100, key=key)._replace(strand=key) for key in (1, 2)]
        sites.learn(trace, trace, [], set())
    assert sites.plans[1, 1].is_final and sites.strands == 2 and not sites.last


def test_clips_of_any_length_are_stopped_only_after_the_longest():
    sites, generator = Sites(), random.Random(0)
    for _ in range(1000):
        trace = opens(*map(str, range(generator.randint(4, 8))))
        sites.learn(trace, trace, [], set())
        assert sites.last in (None, (1, 8))
    assert sites.last


def test_a_last_site_that_few_samples_get_to_gives_way_to_the_usual_one():
    sites, usual, odd = Sites(), [access(0, 10)], [access(0, 10), access(PAGE, 10, 2)]
    for trace in [odd] * 8 + [usual] * 24:
        sites.learn(trace, trace, [], set())
    assert sites.plans[2, 1].is_last and sites.last == (1, 1)


def test_a_run_of_short_samples_makes_no_site_final_where_half_read_on():
    sites, short, long = Sites(), [access(0, 10)], [access(0, 10), access(PAGE, 10, 2)]
    for trace in [long, short] * 8:
        sites.learn(trace, trace, [], set())
    for trace in random.Random(0).choices([short, long], k=5000):
        sites.learn(trace, trace, [], set())
        assert not sites.plans[1, 1].is_final and sites.last == (2, 1)
    for _ in range(48):
        sites.learn(short, short, [], set())
    assert sites.last == (1, 1), "the samples have changed for good"


def test_a_sample_counts_once_however_many_rehearsals_and_threads_it_has():
    sites, short, long, counted = Sites(), [access(0, 10)], [access(0, 10), access(PAGE, 10, 2)], set()
    for _ in range(8):
        sites.learn([long[0], long[1]._replace(outcome=MISS)], long, [], counted)
    for _ in range(8):
        sites.learn(short, short, [], set())
    assert sites.plans[1, 1].is_final

    sites, threads = Sites(), [access(0, 10, key=key)._replace(strand=key) for key in range(1, 5)]
    for trace in [[*threads, long[1]._replace(strand=1)], threads] * 32 + [threads] * 8:
        sites.learn(trace, trace, [], set())
    assert not sites.plans[1, 1].is_final


def test_a_loop_over_a_mapping_is_asked_for_whole():
    sites, loop, first_turn = Sites(), access(0, 10 * PAGE), access(0, PAGE)
    for _ in range(8):
        sites.learn([loop], [loop], [first_turn], set())
    assert not sites.last and sites.plans[1, 1][:2] == (9 * PAGE, True)


def test_an_index_at_the_end_is_asked_for_with_the_header():
    sites = Sites()
    for index in range(8):
        video = [access(0, 1000), access(SIZE - 500 - index, 500 + index, 2), access(44, 1000, 3)]
        sites.learn(video, video, [], set())
    assert sites.plans[1, 1] == (44, False, False, 507)


# ---- The planner ----


class World:
    """Stands for the rehearser and for a mount. `reads` gives a sample's accesses, and is told which files are real."""

    def __init__(self, reads, dataset=None, lessons=None):
        self.reads, self.allowed, self.counts = reads, [], Counter()
        self.asked, self.listed, self.ranges = [], [], {}
        self.length = self.arrived = self.restarts = 0
        task = Task(dataset, iter(()), list, None, lambda *pair: pair, None)
        self.planner = Planner(task, self, self, lessons or {})

    def locate(self, path):
        return path

    def add_range(self, batch, epoch, wanted, is_awaited):
        self.asked.append(wanted)
        self.length += 1
        return self

    def add_samples(self, epoch, samples):
        self.listed += map(list, samples)

    def restart(self):
        self.restarts += 1

    def is_here(self, wanted):
        return any(each.covers(wanted) for each in reversed(self.allowed))

    def rehearse(self, requests):
        (index, *_), arrived, mode, last = requests[0]
        assert all(each in self.asked[: self.arrived] for each in arrived), "it would wait for the source"
        self.allowed += arrived
        self.counts["rehearsals"] += 1
        trace = []
        for each in self.reads(index, self.is_here):
            absent = GUESS if mode == GUESSING and each.is_file and self.allowed else MISS
            trace.append(each._replace(outcome=HIT if self.is_here(each) else absent))
            if trace[-1].outcome == MISS or each.site == last:
                return [Trace(trace)]
        self.counts["whole"] += 1
        return [Trace(trace, True)]

    def run(self, count, at_once=20):
        """Every fiftieth sample is a check."""
        planner, batch = self.planner, Batch(0, 0, list(range(count)))
        for place in range(count):
            planner.begin(Sample(batch, place, place + 1, place % 50 == 49))
            while (place + 1) % at_once == 0 and (planner.due or planner.waiting):
                if not planner.step(0, 16):
                    self.counts["round trips"] += self.arrived < self.length
                    self.arrived = self.length
        planner.step(0, 16)
        return self


def test_samples_walk_a_tree_together_and_few_are_loaded_to_their_end():
    def reads(index, _is_here=None):
        place = random.Random(index).getrandbits(30) << 16
        return [access(0, PAGE), access(index // 40 + 9 << 16, PAGE, 2), access(place, 50_000 + index, 3)]

    world = World(reads).run(200)
    assert all(any(a.covers(each) for a in world.asked) for index in range(200) for each in reads(index))
    assert world.counts["whole"] <= 16 and world.counts["rehearsals"] < 2 * 200
    assert world.counts["round trips"] <= 25 and world.planner.has_held and not world.listed


def test_a_rule_saves_rehearsing_until_a_check_fails():
    dataset = Dataset(files=[f"/d/{name(i)}" for i in range(3000)])

    def reads(index, _is_here):
        return opens(dataset.files[index], *[f"/e/{name(-index)}"] * (index >= 200))

    world = World(reads, dataset).run(200)
    assert world.listed == [[path] for path in dataset.files[:200]] and world.counts["rehearsals"] < 60
    later = World(reads, dataset, world.planner.lessons())
    assert later.planner.list_by_rule(0, [5, 3]) and later.listed == [dataset.files[5:6], dataset.files[3:4]]
    assert not later.counts
    with pytest.raises(Refuted):
        later.run(260)
    assert later.planner.lessons() == {id(dataset): (None, 1)}


def test_a_guess_shows_all_of_a_samples_files_at_once():
    def frames(index):
        return [f"/d/{name(index + k / 16)}" for k in range(4 + index % 5)]

    world = World(lambda index, _is_here: opens(*frames(index))).run(200)
    assert world.listed == list(map(frames, range(200))) and world.counts["rehearsals"] < 1.5 * 200


def test_a_second_file_that_half_of_the_samples_read_is_foreseen():
    def reads(index, _is_here=None):
        image, mask = opens(f"/d/{name(index)}", f"/e/{name(index + 0.5)}")
        return [image, mask._replace(site=(2, 1))][: random.Random(index).randint(1, 2)]

    world = World(reads).run(2000)
    assert world.listed == [[each.path for each in reads(index)] for index in range(2000)]
    assert world.counts["whole"] < 0.6 * 2000, "those with a mask are stopped at it"


def test_a_second_range_that_half_of_the_samples_read_is_foreseen():
    def reads(index, _is_here=None):
        draw = random.Random(index)
        return [access(draw.getrandbits(30) << 16, 100, depth) for depth in range(1, draw.randint(2, 3))]

    world = World(reads).run(2000)
    assert {each.offset for index in range(2000) for each in reads(index)} <= {a.offset for a in world.asked}


def test_a_name_that_comes_of_a_guessed_file_is_never_listed():
    def reads(index, is_here):
        (sidecar,) = opens(f"/d/{name(index)}")
        return opens(sidecar.path, f"/e/{name(index + 0.5)}" if is_here(sidecar) else "/e/wrong")

    world = World(reads).run(100)
    assert world.listed == [[each.path for each in reads(index, bool)] for index in range(100)]


def test_only_what_comes_before_a_random_draw_is_asked_for():
    generator = random.Random(0)

    def reads(index, _is_here):
        return [access(0, 44, key=index), access(generator.getrandbits(30) + 1 << 16, 999, 2, index)]

    world = World(reads).run(100)
    assert world.planner.sites.random == {(2, 1)}
    assert {each.key for each in world.asked} == set(range(100)) and not any(
        each.offset for each in world.asked
    )


def test_samples_that_have_been_read_are_skipped():
    world = World(lambda index, _is_here: [access(index << 20, 10)])
    for number in range(10):
        world.planner.begin(Sample(Batch(number, 0, [number]), 0, 100 + number, False))
    while world.planner.step(7, 16):
        pass
    assert [each.offset >> 20 for each in world.asked] == [7, 8, 9]


def test_a_dataset_that_every_miss_breaks_is_given_up():
    world = World(lambda index, _is_here: world.restart() or [access(index**3 << 20, 10)])
    with pytest.raises(Hopeless, match="doesn't recover"):
        world.run(1000)


IN_A_GLOBAL = "/in/a/global"


def test_what_a_dataset_holds_is_found_without_running_its_code():
    class Slots:
        __slots__ = ["inner", "unset"]

    class Wary(list):
        shared = "/on/the/class"

        def refuse(self, *_):
            pytest.fail("the script's code ran")

        __getattribute__ = __iter__ = __len__ = __eq__ = refuse

    slots, in_a_closure = Slots(), "/in/a/closure"
    slots.inner = Wary([{"path": "/in/a/record"}])
    load = functools.partial(lambda _: in_a_closure + IN_A_GLOBAL, ["/in/a/method"].__getitem__)
    texts = {value for _, value in held_by(slots, load) if type(value) is str}
    assert texts >= {"/on/the/class", "/in/a/record", in_a_closure, IN_A_GLOBAL, "/in/a/method"}


@pytest.mark.parametrize("count", [1, 10, 40, 3000])
def test_a_mount_is_found_behind_many_attributes_or_samples(monkeypatch, count):
    class Options:
        def __init__(self, **options):
            for option in options.items():
                setattr(self, *option)

    asked = []
    mounts = SimpleNamespace(roots={}, root_of=asked.append, locate=lambda _: None)
    monkeypatch.setattr(evidence, "Mounts", lambda: mounts)
    evidence.mounts_named_by(Options(**{name(n): n for n in range(count)}, root="late"))
    evidence.mounts_named_by([name(n) for n in range(count)], functools.partial(print, "collated"))
    assert {"late", "collated"} <= set(asked)


def test_a_loader_that_resumes_in_mid_epoch_has_computed_nothing_yet():
    reports = []
    root = SimpleNamespace(report_batches=lambda *report: reports.append(report))
    Waits().add(SimpleNamespace(rank=0, roots={"/": root}), time.perf_counter_ns(), False, 1)
    assert [(batches, computed) for _, batches, _, computed in reports] == [(1, 0)]
