"""Run many fits on threads, processes or a cluster, with the same result on each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import cloudpickle
from tqdm import tqdm

from mnarformula.engine.posterior import Posterior
from mnarformula.engine.threads import serial_blas, usable_cores
from mnarformula.errors import MnarError
from mnarformula.sensitivity.checkpoint import Checkpoint
from mnarformula.sensitivity.task import Outcome, Task, run_task
from mnarformula.spec.extensions import Registry


@contextmanager
def open_executor(executor: Any = None) -> Iterator[Executor]:
    """Yield the user's executor, which stays open, or else one thread a core."""
    # Each fit has one core. Sums split among BLAS threads would also vary in their last digits.
    with serial_blas():
        if executor is not None:
            yield executor if isinstance(executor, Executor) else executor.get_executor(pure=False)
            return
        cores = usable_cores()
        threads = ThreadPoolExecutor(cores, thread_name_prefix="mnarformula")
        try:
            yield threads
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


class _Call:
    """A task with its inputs. It travels to other processes by cloudpickle, so quantities may be lambdas."""

    def __init__(self, task: Task, near: Posterior | None, saved: Outcome | None, stop: Event) -> None:
        self.arguments, self.stop = (task, near, saved), stop

    def __call__(self) -> Outcome:
        return run_task(*self.arguments, self.stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SentCall, (cloudpickle.dumps((Registry(), self.arguments)),)


class _SentCall:
    """A `_Call` in another process."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload

    def __call__(self) -> Outcome:
        registry, arguments = cloudpickle.loads(self.payload)
        registry.install()
        with serial_blas():
            return run_task(*arguments)


@dataclass(frozen=True)
class Runner:
    """Where fits run, where they are kept, and whether their progress is shown."""

    executor: Any
    checkpoint: Checkpoint | None
    progressbar: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.executor, Executor | None) or hasattr(self.executor, "get_executor")):
            raise MnarError(
                "`executor` must be a concurrent.futures executor, such as ProcessPoolExecutor(4), or a "
                f"Dask Client; it is {self.executor!r}."
            )

    def run(self, tasks: Sequence[Task], title: str) -> list[Outcome]:
        """Run each task once the one that it starts from has finished.

        Ctrl-C or an error stops this process's fits and cancels those not begun; the checkpoint is kept.
        """
        followers: dict[int | None, list[int]] = defaultdict(list)
        for number, task in enumerate(tasks):
            followers[task.after].append(number)
        outcomes: dict[int, Outcome] = {}
        keys: dict[int, str] = {}
        running: dict[Future[Outcome], int] = {}
        finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
        stop = Event()

        def submit(pool: Executor, number: int) -> None:
            task, saved = tasks[number], None
            start = _start(tasks, outcomes, number)
            if self.checkpoint is not None and not task.shares_posterior:
                keys[number] = self.checkpoint.key(task, "" if start is None else keys[start])
                saved = self.checkpoint.read(keys[number])
            future = pool.submit(
                _Call(task, None if start is None else outcomes[start].posterior, saved, stop)
            )
            running[future] = number
            future.add_done_callback(finished.put)

        with (
            open_executor(self.executor) as pool,
            tqdm(total=len(tasks), desc=title, unit="fit", disable=not self.progressbar) as bar,
        ):
            try:
                for number in followers[None]:
                    submit(pool, number)
                while running:
                    future = _next(finished)
                    number = running.pop(future)
                    outcome = future.result()
                    if (start := tasks[number].after) is not None and tasks[number].shares_posterior:
                        # Another process sends back a copy.
                        outcome = replace(outcome, posterior=outcomes[start].posterior)
                    elif self.checkpoint is not None:
                        self.checkpoint.write(keys[number], outcome)
                    outcomes[number] = outcome
                    bar.update()
                    for follower in followers[number]:
                        submit(pool, follower)
            finally:
                stop.set()
                for future in running:
                    future.cancel()
        return [outcomes[number] for number in range(len(tasks))]


def _next(finished: SimpleQueue[Future[Outcome]]) -> Future[Outcome]:
    # On Windows, Ctrl-C cannot break an endless wait.
    while True:
        try:
            return finished.get(timeout=0.2)
        except Empty:
            continue


def _start(tasks: Sequence[Task], outcomes: dict[int, Outcome], number: int) -> int | None:
    """Find the nearest forerunner that passed its checks."""
    start = tasks[number].after
    while start is not None and outcomes[start].problems and not tasks[number].shares_posterior:
        start = tasks[start].after
    return start
