"""Keep compiled code on disk where that is possible, and never use a copy that is out of date."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _source_digest() -> str:
    """Summarise the files whose code is compiled into that of their callers."""
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("kernel.py", "special.py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def cached(compiler: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[Any], Any]:
    """Make a decorator of Numba's `njit` or `cfunc` that caches on disk if some folder can be written."""

    def decorate(function: Any) -> Any:
        # Numba watches only the function's own file, but names the cached copy after the function.
        function.__qualname__ = f"{function.__name__}_{_source_digest()}"
        try:
            return compiler(*arguments, cache=True, **options)(function)
        except RuntimeError as error:
            if "cannot cache" not in str(error):
                raise
            return compiler(*arguments, **options)(function)

    return decorate
