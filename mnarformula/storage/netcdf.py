"""The file itself: its format version, its checksum, and the errors for one that cannot be read."""

import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from mnarformula.errors import MnarError
from mnarformula.files import as_path, written_atomically
from mnarformula.sensitivity.serialisation import pack, unpack
from mnarformula.storage import version_1
from mnarformula.version import __version__

FORMAT_VERSION = 2
GROUP = "mnarformula"
PARTS = ("structure", "buffer")


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    return "".join(hashlib.sha256(arrays[part].data).hexdigest() for part in PARTS)


def write(path: str | PathLike[str], kind: str, contents: Any, idata: xr.DataTree | None = None) -> None:
    """Write `contents`, and beside them any groups for ArviZ."""
    target, arrays = as_path(path), pack(contents)
    tree = xr.DataTree() if idata is None else idata.copy()
    tree[GROUP] = xr.Dataset({part: (f"{part}_byte", array) for part, array in arrays.items()})
    tree.attrs |= {
        "format": GROUP,
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "written_by": f"mnarformula {__version__}",
        "checksum": _checksum(arrays),
    }
    try:
        with written_atomically(target) as draft:
            tree.to_netcdf(draft, engine="h5netcdf")
    except OSError as error:
        raise MnarError(
            f"Could not write {target}: {error.strerror or error}. Nothing was changed."
        ) from error


def read(path: str | PathLike[str]) -> tuple[str, Any]:
    """Give the kind of result in a file, and its contents in today's format."""
    source = as_path(path)
    if not source.is_file():
        raise MnarError(
            f"There is no file {source}."
            + (" A checkpoint folder cannot be loaded." if source.is_dir() else "")
        )
    damaged = f"{source} is truncated or damaged, or is not a netCDF file. Copy it or save it again."
    try:
        with h5netcdf.File(source, "r") as file:
            attributes = dict(file.attrs)
            _check_format(source, attributes)
            arrays = {part: np.ascontiguousarray(file[GROUP][part][:]) for part in PARTS}
    except MnarError:
        raise
    except PermissionError as error:
        raise MnarError(f"You do not have permission to read {source}.") from error
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise MnarError(damaged) from error
    if _checksum(arrays) != attributes.get("checksum"):
        raise MnarError(damaged)
    kind, contents = attributes["kind"], unpack(arrays)
    return kind, version_1.upgraded(kind, contents) if attributes["format_version"] == 1 else contents


def _check_format(source: Path, attributes: Mapping[str, Any]) -> None:
    if attributes.get("format") != GROUP:
        raise MnarError(
            f"{source} was not saved by mnarformula. To read ArviZ's own files use arviz.from_netcdf."
        )
    if int(attributes["format_version"]) > FORMAT_VERSION:
        raise MnarError(
            f"{source} has format version {attributes['format_version']}, from a newer mnarformula; this one "
            f"reads up to version {FORMAT_VERSION}. Upgrade with `pip install --upgrade mnarformula`."
        )
