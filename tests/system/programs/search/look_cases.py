"""What one look must find, and must leave alone, with no mount: look_cases.py NAME"""

import concurrent.futures
import gc
import importlib
import random
import sys
import threading
import weakref

import holders
import looks
from mdsfs._search import memory, orders
from mdsfs._search.look import LEAD, Question, look

CASES = {}


def case(function):
    CASES[function.__name__] = function


@case
def files_drawn_at_random_are_in_no_order():
    def program(root, load):
        files, decoy, draw = holders.images(root), holders.numbers(), random.Random(next(seeds))
        for _ in range(12):
            load(draw.choice(files))
        return decoy

    seeds = iter(range(2, 6))
    assert [looks.watch(program, at=(6, 12))[1] for _ in range(4)] == [[]] * 4


@case
def one_large_file_is_enough_where_an_iterator_stands_at_it():
    def program(root, load):
        in_order = [f"{root}/{number}.tar" for number in range(10)]
        for shard in [{"files": [path]} for path in holders.shuffled(in_order)]:
            load(shard["files"][0])

    opened, foreseen = looks.watch(program, at=(1,), are_large=True)
    assert opened == foreseen and len(opened) == 9
    assert looks.watch(program, at=(1,))[1] == []


@case
def shards_that_are_read_side_by_side_are_each_followed():
    """As `datasets` shuffles. Its buffer's draws, in which any few numbers stand side by side, are no order."""
    draws = random.Random(0).choices(range(40), k=4000)
    lists = [[f"/data/{number:02}.tar" for number in pair] for pair in zip(range(20), range(39, 19, -1))]
    walkers = list(map(iter, lists))
    opened = [next(walker)[len("/data") :] for walker in holders.shuffled(walkers)]
    memory.roots = lambda _: [draws, lists, walkers]  # and not `opened`, which is an order too
    question = Question(opened, set(range(20)), are_large=True, seconds=5)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        answers = pool.submit(look, question, orders.Queues()).result()
    assert sorted(answer.samples for answer in answers) == [
        [(path[len("/data") :],) for path in pair] for pair in lists
    ]


@case
def a_long_order_is_read_only_where_its_reader_is():
    count = 10_000_000
    numpy = importlib.import_module("numpy")

    def program(root, load):
        order = numpy.arange(count, 0, -1, dtype=numpy.int32)
        for position in range(7_000_000, 7_000_010):
            load(f"{root}/{order[position]}.jpg")

    rows, real = [], orders.Order.rows
    orders.Order.rows = lambda self, at: rows.append(len(at) * (self.length == count)) or real(self, at)
    opened, foreseen = looks.watch(program, at=(3,))
    assert foreseen[:7] == opened and len(foreseen) == LEAD - 3
    assert sum(rows) < count // 100


@case
def none_of_the_programs_code_runs_and_nothing_of_it_is_kept():
    calls = []

    def spies(*names):
        return {f"__{name}__": lambda *_, name=name: calls.append(name) for name in names}

    asked = spies(
        "getattribute", "eq", "hash", "len", "iter", "getitem", "bool", "str", "repr", "fspath", "index"
    )
    meta = type("Meta", (type,), spies("eq", "hash", "subclasscheck", "instancecheck", "getattr", "bool"))

    class Held:
        pass

    def program(root, load):
        anything, text, rows, table = (meta("Spy", (base,), asked) for base in (object, str, list, dict))
        files = rows(
            table(path=text(path), other=anything()) for path in holders.shuffled(holders.images(root))
        )
        walker, held = iter(range(9)), Held()
        gone = weakref.ref(held)
        for row in list.__iter__(files):
            load(str.__str__(dict.get(row, "path")))
        del held
        assert gone() is None and next(walker) == 0

    interval = sys.getswitchinterval()
    gc.disable()
    try:
        opened, foreseen = looks.watch(program)
    finally:
        gc.enable()
    assert opened == foreseen and calls == []
    assert sys.getswitchinterval() == interval


@case
def a_profiled_function_keeps_its_variables():
    def profile(frame, event, _):
        if event == "c_call":
            thread = threading.Thread(target=look, args=(Question(["/a"], {0}), orders.Queues()))
            thread.start()
            thread.join()

    def program(kept):
        sys.setprofile(profile)
        sys.setprofile(None)
        return kept

    assert program(7) == 7


if __name__ == "__main__":
    CASES[sys.argv[1]]()
