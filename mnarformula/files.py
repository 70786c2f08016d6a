"""The paths that users give, and writing to them without losing what was there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from mnarformula.errors import MnarError

_TOKEN_BYTES = 8
_PART_FILES = f".{'[0-9a-f]' * 2 * _TOKEN_BYTES}.part"
# The lock is held by someone else, or the file system has no locks.
_NO_LOCK = (OSError, NotImplementedError)


def as_path(path: Any, name: str = "path", kind: str = "file") -> Path:
    """Check the path that the user gave as the argument `name`."""
    if not isinstance(path, str | os.PathLike):
        raise MnarError(f"`{name}` must be the path of a {kind}, not {path!r}.")
    return Path(path).expanduser()


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only once it is whole and on the disk.

    Part files that killed processes left in the same folder are removed, since they hold rows of data.
    """
    path = path.resolve()
    path.parent.stat()  # A lock would create a folder that is missing.
    for part in path.parent.glob(_PART_FILES):
        with suppress(*_NO_LOCK), _locked(part):
            part.unlink()
    draft = path.with_name(f".{secrets.token_hex(_TOKEN_BYTES)}.part")
    with ExitStack() as stack:
        with suppress(*_NO_LOCK):
            stack.enter_context(_locked(draft))
        stack.callback(draft.unlink, missing_ok=True)
        # The mode is set before any data go in: whoever could not read the old file cannot read the new.
        draft.touch(mode=path.stat().st_mode & 0o777 | 0o600 if path.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def _locked(part: Path) -> Iterator[None]:
    """Claim a part file for as long as this process lives. HDF5 locks the part itself, so the lock is beside it."""
    lock = part.with_suffix(".lock")
    try:
        with FileLock(lock, timeout=0):
            yield
    finally:
        if not part.exists():
            with suppress(OSError):
                lock.unlink()
