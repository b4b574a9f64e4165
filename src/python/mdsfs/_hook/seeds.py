"""Seeds the generators before each sample, in a worker and in a rehearsal alike, so that its draws can be foreseen.

A seed comes of the pass's seed, the batch's number and the sample's place in it, never of its index, which may come
twice. Each generator gets its own, by its route from the dataset.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .holdings import held_by


class Generator(NamedTuple):
    seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def _generator_of(value: Any) -> Generator | None:
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return Generator(value.seed, value.getstate, value.setstate)
    if numpy and issubclass(kind, numpy.RandomState) and type(value._bit_generator) is numpy.MT19937:
        return Generator(lambda seed: value.seed(divmod(seed, 1 << 32)), value.get_state, value.set_state)
    if numpy and issubclass(kind, (numpy.Generator, numpy.RandomState)):
        bits = value._bit_generator
        set_state = functools.partial(setattr, bits, "state")
        return Generator(lambda seed: set_state(type(bits)(seed).state), lambda: bits.state, set_state)
    return None


class Generators:
    """The process's own, and those that some objects hold."""

    def __init__(self, holders: tuple[Any, ...], frameworks: Callable[[Any], Generator | None]) -> None:
        """`frameworks` knows the generators of the framework, whose global one must be among the holders."""
        self._holders, self._frameworks = holders, frameworks
        self._found: dict[str, Generator] = {}
        self._uses = 0

    @contextlib.contextmanager
    def in_use(self, restores: bool) -> Iterator[None]:
        """Where the model draws on the same ones, they are put back afterwards, or its draws would repeat."""
        self._uses += 1
        if not self._uses & (self._uses - 1):  # a dataset may make one on first use
            with contextlib.suppress(ImportError):
                import numpy.random
            numpy = sys.modules.get("numpy.random")
            shared = vars(random)["_inst"], numpy and numpy.mtrand._rand
            held = held_by(shared, *self._holders)
            self._found = {route: it for route, v in held if (it := _generator_of(v) or self._frameworks(v))}
        states = [(generator, generator.get_state()) for generator in self._found.values() if restores]
        try:
            yield
        finally:
            for generator, state in states:
                generator.set_state(state)

    def seed(self, key: str) -> None:
        for route, generator in self._found.items():
            digest = hashlib.blake2b(f"{key} {route}".encode(errors="replace"), digest_size=8).digest()
            generator.seed(int.from_bytes(digest, "little"))
