"""Threads, the progress bar, and stopping on Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from mnarformula.engine.likelihood.log_density import Target

# Work is handed out in pieces of about this many tape elements: some hundredths of a second.
_PIECE = 50_000_000
_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limits: list = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, whose idle fellows would spin on our cores. Threads may overlap in this."""
    with _lock:
        _limits.append(None if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()


def usable_cores() -> int:
    """Count the cores that this process may use, which on a cluster are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spare_cores() -> int:
    """Count the cores to use. Other threads than the main one, such as a grid's, fill them already."""
    return usable_cores() if threading.current_thread() is threading.main_thread() else 1


class Work:
    """Runs pieces of work on several cores, and shows what is going on."""

    def __init__(self, cores: int | None, progressbar: bool, stop: threading.Event | None = None):
        self.cores = cores or usable_cores()
        self._stop, self._closed = stop or threading.Event(), False
        self._pool = ThreadPoolExecutor(self.cores)
        self._bar = tqdm(disable=not progressbar, leave=False, bar_format="{desc}")

    def __enter__(self) -> "Work":
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)
        self._bar.close()

    @property
    def stopped(self) -> bool:
        """Whether running pieces should give up: the caller has left, or has set `stop`."""
        return self._closed or self._stop.is_set()

    def stage(self, description: str, steps: int | None = None) -> None:
        """Say what comes next, and how many steps it has."""
        if not self._bar.disable:
            self._bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}" if steps else "{desc}"
            self._bar.set_description(description, refresh=False)
            self._bar.reset(steps or 1)

    def advance(self, steps: int = 1) -> None:
        """Count finished steps; any thread may."""
        self._bar.update(steps)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply a function to each item. The results do not depend on the number of cores."""

        def apply(item: T) -> R:
            if self.stopped:
                raise KeyboardInterrupt
            with np.errstate(all="ignore"):
                return function(item)

        return list((map if self.cores == 1 else self._pool.map)(apply, items))

    def _pieces(self, target: Target, points: np.ndarray) -> list[np.ndarray]:
        cost = len(points) * target.program.cost
        count = self.cores * (cost // (self.cores * _PIECE) + 1) if cost > _PIECE / 50 else 1
        return np.array_split(points, max(min(count, len(points)), 1))

    def values(self, target: Target, points: np.ndarray) -> np.ndarray:
        """Evaluate a target at many points."""

        def evaluate(piece: np.ndarray) -> np.ndarray:
            values = target.values(piece)
            self.advance(len(piece))
            return values

        return np.concatenate(self.map(evaluate, self._pieces(target, points)))

    def gradients(self, target: Target, points: np.ndarray) -> np.ndarray:
        """Differentiate a target at many points."""
        return np.concatenate(
            self.map(lambda piece: target.gradients(piece)[1], self._pieces(target, points))
        )
