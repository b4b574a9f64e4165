"""A bounded queue between threads that counts its own waits."""

from __future__ import annotations

import collections
import dataclasses
import threading
from time import perf_counter
from typing import Any


class Closed(Exception):
    """The loader is ending."""


@dataclasses.dataclass
class QueueCounts:
    puts: int = 0
    gets: int = 0
    times_empty: int = 0
    times_full: int = 0
    get_wait_seconds: float = 0
    put_wait_seconds: float = 0


class Queue:
    def __init__(self, capacity: float, counts: QueueCounts) -> None:
        self._items: collections.deque[Any] = collections.deque()
        self._capacity, self._counts, self._closed = capacity, counts, False
        # Reentrant, since the garbage collector may close a queue from inside one of its methods.
        lock = threading.RLock()
        self._has_item, self._has_room = threading.Condition(lock), threading.Condition(lock)

    def put(self, *items: Any) -> None:
        with self._has_room:
            if len(self._items) >= self._capacity:
                start = perf_counter()
                self._counts.times_full += 1
                self._has_room.wait_for(lambda: self._closed or len(self._items) < self._capacity)
                self._counts.put_wait_seconds += perf_counter() - start
            if self._closed:
                raise Closed
            self._items.extend(items)
            self._counts.puts += len(items)
            self._has_item.notify(len(items))

    def get(self, timeout: float | None = None) -> Any:
        with self._has_item:
            if not self._items:
                start = perf_counter()
                self._counts.times_empty += 1
                self._has_item.wait_for(lambda: self._closed or self._items, timeout)
                self._counts.get_wait_seconds += perf_counter() - start
            if self._closed:
                raise Closed
            if not self._items:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")  # as PyTorch's does
            self._counts.gets += 1
            self._has_room.notify()
            return self._items.popleft()

    def close(self) -> None:
        with self._has_item:
            self._closed = True
            self._items.clear()
            self._has_item.notify_all()
            self._has_room.notify_all()
