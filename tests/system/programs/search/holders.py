"""Ways in which programs hold their order. Each reads `files` below `root` through `load`, and knows no mdsfs.

The files are ROOT/images/CLASS/NUMBER.jpg, each with a ROOT/labels/CLASS/NUMBER.txt.
"""

import array
import collections
import dataclasses
import importlib
import json
import mmap
import os
import pathlib
import queue
import random
import tempfile

COUNT = 1000
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def kind(number):
    return ("cat", "dog", "sea lion", "naïve")[number * number // 7 % 4]


def image(root, number):
    return f"{root}/images/{kind(number)}/{number:05}.jpg"


def shuffled(items):
    items = list(items)
    random.Random(1).shuffle(items)
    return items


def numbers():
    return shuffled(range(COUNT))


def images(root):
    return [image(root, number) for number in range(COUNT)]


@program
def batches_of_a_list(root, load):
    everything = images(root)
    files = shuffled(everything)
    for start in range(0, COUNT, 16):
        [load(path) for path in files[start : start + 16]]


@program
def only_on_the_stack(root, load):
    for path in shuffled(images(root)):
        load(path)


@program
def every_third(root, load):
    files = shuffled(images(root))
    for position in range(1, COUNT, 3):
        load(files[position])


@program
def backwards(root, load):
    for path in reversed(shuffled(images(root))):
        load(path)


@program
def resumed(root, load):
    files = shuffled(images(root))
    for position in range(613, COUNT):
        load(files[position])


@program
def suspended_generator(root, load):
    def walk():
        yield from shuffled(map(pathlib.Path, images(root)))

    for path in walk():
        load(path)


@program
def list_of_batches(root, load):
    files = shuffled(images(root))
    batches = [files[start : start + 12] for start in range(0, COUNT, 12)]
    del files
    for batch in batches:
        for path in batch:
            load(path)


@program
def buckets_of_indices(root, load):
    """Their sizes differ, as where a batch holds so many seconds of sound."""
    files, order, draw, buckets = shuffled(images(root))[::-1], numbers(), random.Random(2), []
    while order:
        buckets.append([order.pop() for _ in range(min(draw.randint(1, 20), len(order)))])
    for bucket in buckets:
        for index in bucket:
            load(files[index])


@program
def keys_into_a_dict(root, load):
    """Which say nothing of the names."""
    rows = {f"utterance-{n * 7919}": {"seconds": 3, "file": image(root, n)} for n in range(COUNT)}
    for key in shuffled(rows):
        load(rows[key]["file"])


@program
def with_labels(root, load):
    for path in shuffled(images(root)):
        load(path)
        load(path.replace("/images/", "/labels/").replace(".jpg", ".txt"))


@program
def rows_of_a_manifest(root, load):
    rows = [{"width": 64, "class": kind(n), "id": f"{n:05}"} for n in numbers()]
    for row in rows:
        load(os.path.join(root, "images", row["class"], row["id"] + ".jpg"))


@program
def lines_of_json(root, load):
    lines = [
        json.dumps({"text": "a " * (n % 9), "file": image(root, n), "seconds": n / 7}) for n in numbers()
    ]
    for line in lines:
        load(json.loads(line)["file"])


@program
def lines_of_a_table(root, load):
    for line in [f"{n % 10},{image(root, n)},{n / 7}\n" for n in numbers()]:
        load(line.split(",")[1])


@program
def objects(root, load):
    @dataclasses.dataclass
    class Sample:
        label: int
        file: bytes

    for sample in [Sample(n % 3, os.fsencode(image(root, n))) for n in numbers()]:
        load(sample.file)


@program
def numbers_alone(root, load):
    order = array.array("I", numbers())
    for number in order:
        load(image(root, number))


@program
def among_much_else(root, load):
    odd = [
        [10**5000 + n for n in range(9)],
        ["\ud800", "\0", ""] * 7,
        [(), (1,), None],
        iter(collections.deque([1])),
    ]
    odd += [dict.fromkeys(range(99)), {frozenset(), 3}, [[1, 2], 3, {}], reversed([])]
    words = [[f"{kind(n)}_{'abc'[k % 3] * k}" for k in range(20)] for n in range(60)]
    counts = [list(range(300, 464)), numbers()[:700]]
    files = sorted(images(root), key=os.path.basename)
    for path in files[330:]:
        load(path)
    return odd, words, counts


@program
def keys_of_a_dict(root, load):
    labels = dict.fromkeys(shuffled(images(root)), 0)
    for path in labels:
        load(path)


@program
def permutation(root, load):
    files = shuffled(images(root))
    order = importlib.import_module("numpy").random.default_rng(0).permutation(COUNT)
    for index in order:
        load(files[index])


@program
def every_other_of_a_tensor(root, load):
    files = shuffled(images(root))[::-1]
    order = importlib.import_module("torch").tensor(numbers())[1::2]
    for position in range(len(order)):
        load(files[order[position]])


@program
def array_of_a_tensor(root, load):
    files, order = images(root), importlib.import_module("torch").tensor(numbers()).numpy()[::-1]
    for position in range(COUNT):
        load(files[order[position]])


@program
def list_beside_tensors_that_cannot_be_read(root, load):
    """As with a mapped file of tokens whose source is down, touching either would end the process."""
    torch, files = importlib.import_module("torch"), shuffled(images(root))
    freed = torch.arange(COUNT)[10:]
    freed.storage().resize_(0)
    with tempfile.TemporaryFile() as file:
        file.truncate(1 << 20)
        tokens = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.int32)
        as_array = tokens.numpy(), tokens.view(-1, 4).numpy(), list(tokens[:20])
        file.truncate(0)
        for path in files:
            load(path)
    return freed, tokens, as_array


@program
def list_beside_columns_that_cannot_be_read(root, load):
    arrow, polars = map(importlib.import_module, ("pyarrow", "polars"))
    files, columns = shuffled(images(root)), {"path": images(root), "number": numbers()}
    with tempfile.NamedTemporaryFile() as file:
        polars.DataFrame(columns).write_ipc(file.name)
        table = arrow.ipc.open_file(arrow.memory_map(file.name)).read_all()
        frame = polars.from_arrow(table, rechunk=False)
        held = table, table["path"], table["number"].chunk(0), frame, frame["path"]
        file.truncate(0)
        for path in files:
            load(path)
    return held


@program
def arrow_column(root, load):
    arrow, files = importlib.import_module("pyarrow"), ["", *shuffled(images(root))]
    column = arrow.chunked_array([files[:3], [], files[3:]], arrow.string())[1:]
    del files
    for position in range(COUNT):
        load(column[position].as_py())


@program
def arrow_table_through_another(root, load):
    """As `datasets` shuffles."""
    arrow, files = importlib.import_module("pyarrow"), shuffled(images(root))[::-1]
    table = arrow.table({"label": [0.5] * COUNT, "path": arrow.array(files, arrow.large_string())})
    del files
    indices = arrow.table({"indices": arrow.array(numbers(), arrow.uint64())})
    for position in range(COUNT):
        load(table["path"][indices[0][position].as_py()].as_py())


@program
def polars_short_names(root, load):
    frame = importlib.import_module("polars").DataFrame({"name": [f"{n:05}.jpg" for n in numbers()]})[5:]
    for position in range(len(frame)):
        load(f"{root}/images/cat/{frame['name'][position]}")


@program
def array_of_strings(root, load):
    for path in importlib.import_module("numpy").array(shuffled(images(root))):
        load(path)


@program
def shuffled_batches_of_a_permutation(root, load):
    files, order, size = shuffled(images(root))[::-1], numbers(), 3
    for batch in shuffled(range(COUNT // size)):
        for index in order[batch * size : (batch + 1) * size]:
            load(files[index])


@program
def pandas_frame(root, load):
    columns = {"folder": list(map(kind, range(COUNT))), "name": [f"{n:05}.jpg" for n in range(COUNT)]}
    frame = importlib.import_module("pandas").DataFrame(columns).sample(frac=1, random_state=0)
    for position in range(COUNT):
        load(f"{root}/images/{frame['folder'].iat[position]}/{frame['name'].iat[position]}")


@program
def pandas_rows_of_numbers(root, load):
    def rows():
        return importlib.import_module("pandas").DataFrame({"id": numbers(), "weight": 1.0}).itertuples()

    for row in (row for row in rows()):
        load(image(root, row.id))


@program
def polars_frame(root, load):
    frame = importlib.import_module("polars").DataFrame(
        {"weight": 0.5, "id": range(COUNT), "path": images(root)}
    )
    for index in numbers():
        load(frame["path"][index])


@program
def popped_from_a_list(root, load):
    files = shuffled(images(root))
    while files:
        load(files.pop())


@program
def popped_from_a_deque(root, load):
    files, waiting = shuffled(images(root))[::-1], collections.deque(numbers())
    while waiting:
        load(files[waiting.popleft()])


@program
def taken_from_a_queue(root, load):
    waiting = queue.SimpleQueue()
    for path in shuffled(images(root)):
        waiting.put((len(path), [path]))
    while not waiting.empty():
        load(waiting.get()[1][0])
