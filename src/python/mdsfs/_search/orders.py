"""Tries the orders that a program's columns could make against the files that it has just opened. Plain logic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .names import Field, Paths, Template, differing_parts
from .raw import Value
from .sequences import Column, spread

# So many entries are read at each likely place of each order, and then more, while there is time.
_WIDTHS = (32, 256, 2048, 16384, 131072, 1 << 20)
_PIECE = 2048
_MAX_GAP = 48  # between opens of one reader, or of threads that share an order
_MAX_CHANCE = {False: 0.001, True: 0.02}  # of a false order, by whether the files are large
_MAX_COUNTERS = 6
_MAX_TABLES, _MAX_INDICES, _MAX_BATCH = 16, 16, 4096
_MAX_SIBLINGS = 12
_MAX_HITS = 256
_QUEUE_END = 64  # entries that are remembered, to see what leaves a queue
_MAX_QUEUES = 32
SHORT = 64  # with fewer small files to come, it may be just one batch of a longer order


class Order(NamedTuple):
    """The rows of `table`, in turn or as the `indices` name them, each through the next."""

    table: Column
    indices: tuple[Column, ...] = ()
    batch: int = 1  # each of the first indices stands for so many in a row

    @property
    def first(self) -> Column:
        return (*self.indices, self.table)[0]

    @property
    def length(self) -> int:
        return self.first.length * self.batch

    def rows(self, positions: Iterable[int]) -> tuple[list[int], list[int]]:
        """Those of the positions that name a row, and their rows."""
        kept = rows = list(positions)
        size = self.batch
        for index, into in zip(self.indices, (*self.indices[1:], self.table)):
            values = index.take([row // size for row in rows])
            named = [v * size + row % size if type(v) is int else -1 for v, row in zip(values, rows)]
            is_valid = [0 <= row < into.length for row in named]
            kept, rows = list(itertools.compress(kept, is_valid)), list(itertools.compress(named, is_valid))
            size = 1
        return kept, rows


class Find(NamedTuple):
    order: Order
    templates: list[Template]  # one for each file of a sample
    columns: list[Column]  # that they number
    positions: range  # from the first sample that was opened to the last of all
    explained: frozenset[int]  # the opens, by number
    to_come: int
    has_iterator: bool  # standing where those opens would have left it

    def merit(self) -> tuple[int, ...]:
        simplicity = -len(self.order.indices)
        return self.to_come >= SHORT, len(self.explained), self.has_iterator, simplicity, self.to_come

    def samples(self, most: int) -> list[tuple[str, ...]]:
        _, rows = self.order.rows(self.positions[:most])
        used = {field.column for template in self.templates for field in template.fields}
        values = {number: self.columns[number].take(rows) for number in used}
        return list(zip(*(template.fill(values) for template in self.templates)))


def _is_varied(column: Column) -> bool:
    return 2 * len(set(column.sample)) > len(column.sample)


def _top(column: Column) -> int:
    """The largest index in it that was seen; or -1 if it has none."""
    numbers = [value for value in column.sample if type(value) is int]
    return max(numbers) if numbers and min(numbers) >= 0 else -1


def _is_count(column: Column) -> bool:
    """Numbers that only count up add nothing as indices, and the mount follows such names by itself."""
    first = column.sample[0]
    return type(first) is int and column.sample == [first + position for position in spread(column.length)]


def _through_indices(tables: list[Column], columns: list[Column], counters: list[int]) -> Iterator[Order]:
    """Of the longest columns; the longest orders first."""
    tops = {column: _top(column) for column in columns}
    indices = [column for column in columns if tops[column] > 0][:_MAX_INDICES]

    def fits(index: Column, into: Column) -> bool:
        """Indices reach over a good part of what they index."""
        return index.sequence is not into.sequence and into.length // 16 <= tops[index] < into.length

    def into(column: Column) -> Iterator[tuple[Column, int]]:
        for index in indices:
            if fits(index, column):
                yield index, 1
            # The batches themselves may be shuffled, as Keras does.
            for size in {column.length // index.length, *counters} if tops[index] < index.length else ():
                if 1 < size <= _MAX_BATCH and column.length // size <= index.length <= -(
                    -column.length // size
                ):
                    yield index, size

    orders = []
    for table in tables[:_MAX_TABLES]:
        orders += [Order(table, (index,), size) for index, size in into(table)]
        for inner in (index for index in indices if tops[table] < 0 and fits(index, table)):
            orders += [Order(table, (index, inner), size) for index, size in into(inner)]
    yield from sorted(
        orders, key=lambda o: (tops[o.table] >= 0, -o.first.length * min(o.batch, o.first.length))
    )


def _runs(positions: list[int], batch: int) -> Iterator[list[int]]:
    """Splits sorted positions where one reader's end and another's begin."""
    gaps = [b - a for a, b in zip(positions, positions[1:])]
    cuts = (
        []
        if len(gaps) > 1 and len(set(gaps)) == 1
        else [n + 1 for n, g in enumerate(gaps) if g > max(_MAX_GAP, 2 * batch)]
    )
    return (positions[start:end] for start, end in zip([0, *cuts], [*cuts, len(positions)]))


def _step(visits: list[int]) -> int:
    """From the positions in the order of their opens: a reader may take every nth, or go backwards."""
    steps = {b - a for a, b in zip(visits, visits[1:])}
    ordered = sorted(visits)
    gaps = {b - a for a, b in zip(ordered, ordered[1:])}
    size = min(gaps) if len(visits) > 2 and all(gap % min(gaps) == 0 for gap in gaps) else 1
    return -size if len(visits) > 2 and steps == {-size} else size


def _chance(visits: list[int], step: int, length: int) -> float:
    """That files drawn at random would fall into such a pattern, somewhere in an order."""
    count, span = len(visits), max(visits) - min(visits) + 1
    if all(b - a == step for a, b in zip(visits, visits[1:])):
        return float(abs(step) * length ** (1 - count))
    return float(count * (span / length) ** (count - 1))


class Matcher:
    """For one walk."""

    def __init__(
        self, paths: list[str], new: set[int], are_large: bool, has_time: Callable[[], bool]
    ) -> None:
        """An order must explain one of the `new` paths. Large files are too slow to wait for three of."""
        self._paths, self._new, self._are_large, self._goes_on = Paths(paths), new, are_large, has_time
        self._fields: dict[Column, list[Field]] = {}
        self._by_length: dict[int, list[Column]] = {}

    def find(self, columns: list[Column], counters: list[int], queues: Queues) -> list[Find]:
        """The best first. No two explain the same opens."""
        for column in columns:
            self._by_length.setdefault(column.length, []).append(column)
        finds: list[Find] = []
        for past, present, step in queues.drained(columns):
            finds += self._in_queue(past, present, step, columns)
        had_long = False
        for orders, searched, width in self._rounds(columns, counters):
            for order in itertools.takewhile(self._has_time, orders):
                if order.length > 2 * searched:
                    finds += self._match(order, _windows(order, counters, width))
            long = [find for find in finds if self._are_large or find.to_come >= SHORT]
            # What explains only some opens may be a part of an order through indices, which comes next.
            is_whole = any(len(find.explained) == len(self._paths.paths) for find in long)
            if is_whole or had_long or not self._has_time():
                break
            had_long = bool(long)
        best: list[Find] = []
        for find in sorted(finds, key=Find.merit, reverse=True):
            if all(find.explained.isdisjoint(better.explained) for better in best):
                best.append(find)
        return best

    def _rounds(
        self, columns: list[Column], counters: list[int]
    ) -> Iterator[tuple[Iterable[Order], int, int]]:
        """Some orders, how widely they have been read, and how widely to read them now. The fewer and the
        likelier they are, the further ahead is their search."""
        varied = sorted(
            (c for c in columns if _is_varied(c) and not _is_count(c)), key=lambda column: -column.length
        )
        alike = {
            c for c in itertools.takewhile(self._has_time, varied) if self._paths.resemble(self._keys(c))
        }
        likely = sorted((c for c in varied if c in alike), key=lambda c: not isinstance(c.sample[0], str))
        likely = [c for number, c in enumerate(likely) if number < _MAX_TABLES or c.sequence.places]
        others = [column for column in varied if column not in likely]
        for level in range(len(_WIDTHS) + 2):
            for orders, lead in (
                (map(Order, likely), 1),
                (_through_indices(likely, varied, counters), 0),
                (map(Order, others), -1),
                (_through_indices(others, varied, counters), -2),
            ):
                if 0 <= level + lead < len(_WIDTHS):
                    yield (
                        orders,
                        _WIDTHS[level + lead - 1] if level and level + lead else 0,
                        _WIDTHS[level + lead],
                    )

    def _has_time(self, _: object = None) -> bool:
        return self._goes_on()

    def _fields_of(self, table: Column) -> list[Field]:
        if table not in self._fields:
            names = [value for value in table.sample if isinstance(value, str)]
            self._fields[table] = differing_parts(names) if names else [Field(0)]
        return self._fields[table]

    def _keys(self, table: Column) -> list[Value]:
        if not isinstance(table.sample[0], str):
            return list(table.sample)
        return [field.cut(value) for field in self._fields_of(table) for value in table.sample[::3]]

    def _in_queue(self, past: Column, present: Column, step: int, columns: list[Column]) -> Iterator[Find]:
        """What has left a queue was opened, so what is in it will be."""
        tables = [c for c in columns if _top(c) < 0 and 0 < _top(past) < c.length and _is_varied(c)]
        for order in [Order(past), *(Order(table, (past,)) for table in tables)]:
            for find in self._match(order, [range(past.length)], have_left=True):
                live = Order(order.table, (present,)) if order.indices else Order(present)
                rest = range(present.length)[::step]
                yield find._replace(
                    order=live, columns=[live.table, *find.columns[1:]], positions=rest, to_come=len(rest)
                )

    def _hits(self, order: Order, windows: list[range]) -> Iterator[tuple[int, int, Field]]:
        """The positions and rows whose values are in the paths."""
        table, wanted = order.table, self._paths.spans
        pieces = (
            window[start : start + _PIECE] for window in windows for start in range(0, len(window), _PIECE)
        )
        for piece in itertools.takewhile(self._has_time, pieces):
            positions, rows = order.rows(piece)
            values = table.take(rows)
            for field in self._fields_of(table):
                keys = map(field.cut, values) if isinstance(table.sample[0], str) else values
                for position, row in itertools.compress(zip(positions, rows), map(wanted.__contains__, keys)):
                    yield position, row, field

    def _match(self, order: Order, windows: list[range], have_left: bool = False) -> Iterator[Find]:
        hits = list(itertools.islice(self._hits(order, windows), _MAX_HITS))
        is_named = isinstance(order.table.sample[0], str)
        least = 3 if not self._are_large else 1 if is_named else 2
        if len({position for position, _, _ in hits}) < least:
            return
        others = [c for c in self._by_length.get(order.table.length, ()) if c is not order.table]
        others.sort(key=lambda column: column.sequence is not order.table.sequence)
        columns = [order.table, *others[:_MAX_SIBLINGS]]
        made: dict[Template, dict[int, int]] = {}  # the opens that each makes, and from which positions
        for position, row, field in itertools.takewhile(self._has_time, hits):
            for number, template in self._paths.templates(field, [c.take([row])[0] for c in columns]):
                made.setdefault(template, {}).setdefault(number, position)
        templates, at = _choose(made, least)
        # Where values recur, as in a list of random draws, a few of them are side by side far more easily.
        repeats = len({hit[0] for hit in hits}) // len(set(order.table.take([hit[1] for hit in hits])))
        distinct = order.length if repeats < 2 else max(sum(map(len, windows)) // repeats, 1)
        for run in _runs(sorted(set(at.values())), order.batch):
            explained = sorted(number for number, position in at.items() if position in run)
            visits = list(dict.fromkeys(at[number] for number in explained))
            if len(visits) < least or self._new.isdisjoint(explained):
                continue
            step, last = _step(visits) if order.batch == 1 else 1, visits[-1] // order.batch
            has_iterator = any(0 <= place - 1 - last < len(visits) for place in order.first.sequence.places)
            choices = math.comb(len(self._paths.paths) - explained[0], len(explained)) * (1 + explained[0])
            is_likely = (
                len(visits) > 1
                and choices * repeats * _chance(visits, step, distinct)
                < _MAX_CHANCE[self._are_large and is_named]
            )
            positions = range(run[0], order.length, step) if step > 0 else range(run[-1], -1, step)
            to_come = len(positions) - len(range(run[0], run[-1] + 1, abs(step)))
            if to_come and (is_likely or have_left or (self._are_large and has_iterator)):
                yield Find(order, templates, columns, positions, frozenset(explained), to_come, has_iterator)


def _choose(made: dict[Template, dict[int, int]], least: int) -> tuple[list[Template], dict[int, int]]:
    """The fewest templates for the most opens, in the order in which a sample uses them; and those opens."""
    chosen: list[Template] = []
    at: dict[int, int] = {}
    for template in sorted(made, key=lambda t: (len(made[t]), t.merit()), reverse=True):
        # A sample's other files need less proof than its first.
        if len(set(made[template].values())) >= min(least, 2 if chosen else 3) and at.keys().isdisjoint(
            made[template]
        ):
            chosen.append(template)
            at.update(made[template])
    shared = set.intersection(*(set(made[template].values()) for template in chosen)) if chosen else set()
    chosen.sort(key=lambda template: min((n for n, p in made[template].items() if p in shared), default=0))
    return chosen, at


def _windows(order: Order, counters: list[int], width: int) -> list[range]:
    """Where a reader may be: at either end, at an iterator, or at a number that the script holds."""
    is_first, width = width == _WIDTHS[0], max(width, 4 * order.batch)  # threads may each have a batch
    if order.length <= 2 * width:
        return [range(order.length)]
    places = [place * order.batch for place in order.first.sequence.places]
    if not is_first:
        places += [counter for counter in counters if width < counter < order.length][:_MAX_COUNTERS]
    windows = [range(width)]
    for place in sorted([*places, order.length]):
        windows.append(range(max(place - width, windows[-1].stop), min(place + width, order.length)))
    return windows


class Queues:
    """What a reader has taken from a queue is no longer there to be found. So its ends are remembered."""

    def __init__(self) -> None:
        self._ends: dict[object, tuple[list[Value], list[Value]]] = {}

    def drained(self, columns: list[Column]) -> Iterator[tuple[Column, Column, int]]:
        """For each that has lost entries since the last call: that end as it was, the column, and which end."""
        before, self._ends = self._ends, {}
        queues = (column for column in columns if column.sequence.may_shrink and _is_varied(column))
        for column in sorted(queues, key=lambda column: -column.length)[:_MAX_QUEUES]:
            positions = range(column.length)
            ends = (
                column.take(list(positions[:_QUEUE_END])),
                column.take(list(positions[: -_QUEUE_END - 1 : -1])),
            )
            self._ends[column.key] = ends
            for step, old, new in zip((1, -1), before.get(column.key, ends), ends):
                if old[0] != new[0]:
                    yield column.of_values(old), column, step
