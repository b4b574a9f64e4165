"""From a dataset's indices to the paths that they will open. Runs in the forked child."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .._mounts import Mounts
from .._publish import innermost
from . import patterns
from .forecast import News
from .opens import Opens
from .patterns import Column, Pattern
from .rehearsal import Access

_CONFIRMATIONS = 8  # samples whose first open must agree with a path list
_BLIND_TRIES = 3  # samples that may open nothing, before the dataset is taken to open nothing that we can see
_EXAMPLES = 3  # samples that are really loaded, to see their other files
_PREVIEWED = 64  # samples


def _spread(values: list[Any], count: int) -> list[Any]:
    return (
        values
        if len(values) <= count
        else [values[i * (len(values) - 1) // (count - 1)] for i in range(count)]
    )


def opens_one_file(dataset: Any) -> bool:
    """True of torchvision's own ImageFolder, which saves trying samples in the commonest case."""
    parts = type(dataset).__getitem__, getattr(dataset, "loader", None)
    return all(getattr(part, "__module__", "") == "torchvision.datasets.folder" for part in parts)


class _Part:
    """A dataset that does its own loading, unlike Subset and ConcatDataset."""

    def __init__(self, dataset: Any, mounts: Mounts, opens: Opens, indices: list[Any]) -> None:
        """Learns each sample's first file, trying some of `indices`."""
        self.dataset = dataset
        self.companions: list[Pattern] = []
        self._mounts, self._opens = mounts, opens
        self._columns = list(patterns.columns(dataset, len(dataset))) if hasattr(dataset, "__len__") else []
        self._list: Column | None = Column(("samples",), 0)
        self.is_visible = opens_one_file(dataset) and bool(
            self._locate(self._apply(self._list, indices[0], ""))
        )
        if not self.is_visible:
            seen = self._own_first_opens(_spread(indices, _CONFIRMATIONS))
            self.is_visible = bool(seen)
            self._list = self._confirmed_list(seen) if seen else None

    def paths(self, index: Any) -> list[str]:
        first = self._apply(self._list, index, "") if self._list else None
        if not self._list or ((self._list.prefix or self._list.suffix) and not self._locate(first)):
            opened = self._opens.first(self.dataset, index) if self.is_visible else None
            first = opened.path if opened else None
        if not first:
            return []
        if not self.companions:
            return [first]
        return [first, *filter(None, (self._apply(pattern, index, first) for pattern in self.companions))]

    def listed(self, indices: list[Any]) -> list[str] | None:
        try:
            return self._list.select(self.dataset, indices) if self._list and not self.companions else None
        except Exception:  # `paths` passes over the samples that make no sense
            return None

    def method(self) -> str:
        if not self.is_visible:
            return ""
        text = f"from {self._list}" if self._list else "by watching what dataset[i] opens"
        sources = " and ".join(dict.fromkeys(map(str, self.companions)))
        return f"{text}, with {len(self.companions)} more for each sample from {sources}" if sources else text

    def learn_companions(self, indices: list[Any]) -> None:
        loaded = [(index, self._opens.all(self.dataset, index)) for index in _spread(indices, _EXAMPLES)]
        self._opens.refuse_if_large([opens for _, opens in loaded])
        examples = [(index, [opened.path for opened in opens]) for index, opens in loaded if opens]
        for index, (first, *others) in examples:
            for other in others:
                if any(self._same(self._apply(known, index, first), other) for known in self.companions):
                    continue
                fitting = (
                    guess for guess in self._guesses(index, first, other) if self._fits(guess, examples)
                )
                # Examples may agree by chance, such as by being of one class.
                best = max(fitting, key=lambda guess: self._count_files(guess, indices), default=None)
                if best:
                    self.companions.append(best)

    def _first_opens(self, indices: list[Any]) -> list[tuple[Any, Access]]:
        seen: list[tuple[Any, Access]] = []
        for tries, index in enumerate(indices, 1):
            opened = self._opens.first(self.dataset, index)
            if opened:
                seen.append((index, opened))
            elif tries >= _BLIND_TRIES and not seen:
                break
        self._opens.refuse_if_large([[opened] for _, opened in seen])
        return seen

    def _own_first_opens(self, indices: list[Any]) -> list[tuple[Any, Access]]:
        """Looks past a file that every sample opens, such as annotations that are loaded on first use."""
        seen = self._first_opens(indices)
        while len({repr(index) for index, _ in seen}) > 1 and len({opened.key for _, opened in seen}) == 1:
            self._opens.ignore(seen[0][1])
            behind = self._first_opens(indices)
            if not behind:  # it was a shard, which holds all of these samples
                self._opens.ignore(seen[0][1], False)
                break
            seen = behind
        return seen

    def _apply(self, pattern: Pattern, index: Any, first: str) -> str | None:
        try:
            return pattern(self.dataset, index, first)
        except Exception:  # a guess may make no sense
            return None

    def _locate(self, path: str | None) -> object:
        return self._mounts.locate(path) if path and len(path) < 4096 and "\0" not in path else None

    def _same(self, guess: str | None, path: str) -> bool:
        return guess == path or self._locate(guess) == self._locate(path)

    def _confirmed_list(self, seen: list[tuple[Any, Access]]) -> Column | None:
        """A list of paths, or of the parts in which they differ. Watching each sample costs far more."""
        index, opened = seen[0]
        fitted = (
            guess
            for column in self._columns
            for guess in patterns.fitted(column, self._apply(column, index, "") or "", opened.path)
        )
        for column in itertools.chain(self._columns, fitted if len(seen) == _CONFIRMATIONS else ()):
            if all(self._same(self._apply(column, index, ""), opened.path) for index, opened in seen):
                return column
        return None

    def _guesses(self, index: Any, first: str, other: str) -> Iterator[Pattern]:
        for column in self._columns:
            yield from patterns.fitted(column, self._apply(column, index, first) or "", other)
        yield from patterns.rewrites(first, other)

    def _fits(self, pattern: Pattern, examples: list[tuple[Any, list[str]]]) -> bool:
        """Every file that it names was opened. It may name none: a background image has no label file."""
        for index, (first, *others) in examples:
            guess = self._apply(pattern, index, first)
            if self._locate(guess) and not any(self._same(guess, other) for other in others):
                return False
        return True

    def _count_files(self, pattern: Pattern, indices: list[Any]) -> int:
        firsts = ((index, self.paths(index)) for index in _spread(indices, 4 * _CONFIRMATIONS))
        return len(
            {self._locate(self._apply(pattern, index, paths[0])) for index, paths in firsts if paths} - {None}
        )


class Files:
    def __init__(
        self,
        dataset: Any,
        mounts: Mounts,
        opens: Opens,
        companions: dict[int, list[Pattern]],
        tell: Callable[[News], None],
        preview: Callable[[list[str]], None],
    ) -> None:
        """`companions` is what earlier children learned and told, by each part's id.

        `preview` gets the first files of the coming samples, to fetch while their companions are learned.
        """
        self._dataset, self._mounts, self._opens = dataset, mounts, opens
        self._companions, self._tell, self._preview = companions, tell, preview
        self._parts: dict[int, _Part] = {}
        self._plain_types: set[type] = set()  # so that a thousand parts of one kind don't each load examples

    def listed(self, indices: list[Any]) -> list[str] | None:
        """A quick way for the commonest case: each sample has one file, and one known list names them all."""
        dataset = self._dataset
        if id(dataset) not in self._parts and self._parts and indices:
            samples = [innermost(dataset, index) for index in indices]
            dataset, indices = samples[0][0], [index for _, index in samples]
            if any(other is not dataset for other, _ in samples):
                return None
        part = self._parts.get(id(dataset))
        return part.listed(indices) if part else None

    def paths(self, indices: list[Any]) -> Iterator[list[str]]:
        """Each sample's, with the one that it opens first in front."""
        samples = [innermost(self._dataset, index) for index in indices]
        unknown: dict[int, tuple[Any, list[Any]]] = {}
        for dataset, index in samples:
            if id(dataset) not in self._parts:
                unknown.setdefault(id(dataset), (dataset, []))[1].append(index)
        for key, (dataset, examples) in unknown.items():
            self._parts[key] = self._learn(dataset, examples)
        return (self._parts[id(dataset)].paths(index) for dataset, index in samples)

    def method(self) -> str:
        methods = dict.fromkeys(part.method() for part in self._parts.values())
        return ", and ".join(itertools.islice(filter(None, methods), 3))

    def are_separate(self, indices: list[Any]) -> bool:
        """Whether most of these samples begin with a file of their own."""
        tried = _spread(indices, _CONFIRMATIONS)
        firsts = {opened.key for index in tried if (opened := self._opens.first(self._dataset, index))}
        return 2 * len(firsts) > max(len(tried), 2)

    def obstacle(self) -> str:
        if self._opens.error:
            return f"trying its dataset out raised {self._opens.error}"
        return "its samples aren't seen to open any file in an mdsfs mount"

    def _learn(self, dataset: Any, indices: list[Any]) -> _Part:
        part = _Part(dataset, self._mounts, self._opens, indices)
        if id(dataset) in self._companions:
            part.companions = self._companions[id(dataset)]
        elif part.is_visible and not opens_one_file(dataset) and type(dataset) not in self._plain_types:
            coming = _spread(indices, _EXAMPLES) + indices[:_PREVIEWED]
            self._preview([path for index in coming for path in part.paths(index)])
            part.learn_companions(indices)
            self._tell(News(companions=(id(dataset), part.companions)))
        if part.is_visible and not part.companions and len(self._parts) >= _EXAMPLES:
            self._plain_types.add(type(dataset))
        return part
