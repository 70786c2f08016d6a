"""Observe a call: its time, its warnings, what it compiles and what it shows."""

import io
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytensor
from numba.core import event


@contextmanager
def timed():
    """Yield a record that is filled in when the block ends."""
    record = {}
    with warnings.catch_warnings(record=True) as caught, event.install_recorder("numba:compile") as compiler:
        start, cpu = time.perf_counter(), time.process_time()
        yield record
        record |= {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    record["compiled"] = sum(each.is_start for _, each in compiler.buffer)
    record["warnings"] = [f"{each.category.__name__}: {each.message}" for each in caught]


def cached_files():
    """List the compiled code in PyTensor's disk cache."""
    return {
        file for file in Path(pytensor.config.base_compiledir).rglob("*") if file.suffix in (".nbc", ".so")
    }


class Screen(io.StringIO):
    """A stream that notes when words first appear on it."""

    def __init__(self):
        super().__init__()
        self._start, self.first = time.perf_counter(), None

    def write(self, text):
        if self.first is None and any(map(str.isalpha, text)):
            self.first = {"text": text.strip(), "seconds": time.perf_counter() - self._start}
        return super().write(text)
