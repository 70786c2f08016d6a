"""Save fits, grids and studies to one netCDF file, and load them again."""

import warnings
from os import PathLike
from typing import Any

from mnarformula.errors import MnarError, MnarWarning
from mnarformula.fit import Fit
from mnarformula.grid import Grid
from mnarformula.results.datatree import posterior_tree
from mnarformula.storage import netcdf
from mnarformula.storage.contents import Reader, Writer
from mnarformula.study import Study

__all__ = ["load", "save"]


def save(result: Fit | Grid | Study, path: str | PathLike[str]) -> None:
    """Write a fit, grid or study to one netCDF file, replacing `path` only once the new file is whole.

    The file holds the model's columns of the data, row by row, so share it only as you would the data.
    """
    writer = Writer()
    if isinstance(result, Fit):
        tree = posterior_tree(result.model.spec, result.posterior)
        netcdf.write(path, "fit", writer.finish(writer.fit(result)), tree)
    elif isinstance(result, Grid):
        netcdf.write(path, "grid", writer.finish(writer.grid(result)))
    elif isinstance(result, Study):
        netcdf.write(path, "study", writer.finish(writer.study(result)))
    else:
        raise MnarError(f"Only a Fit, a Grid or a Study can be saved, not a {type(result).__name__}.")


def load(path: str | PathLike[str]) -> Any:
    """Read a file that `Fit.save`, `Grid.save` or `Study.save` wrote.

    Nothing in the file is run as code. The model is rebuilt from its formulas and its columns of the data,
    with the priors and the covariate models that it had when it was saved.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit, Grid or Study
    """
    with warnings.catch_warnings():
        # Whatever was odd about the data was said when the model was first made.
        warnings.simplefilter("ignore", MnarWarning)
        kind, contents = netcdf.read(path)
        reader = Reader(contents)
    return {"fit": reader.fit, "grid": reader.grid, "study": reader.study}[kind](contents["result"])
