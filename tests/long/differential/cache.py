"""Keep references on disk, under a name that holds everything that they depend on."""

import ast
import hashlib
import os
from functools import cache
from pathlib import Path

import numpy as np

from tests.long.differential import kernel, smc
from tests.long.differential.tables import target_of


@cache
def _sampler_code():
    """Give the sampler's source without its layout, comments and docstrings, which change no result."""
    trees = [ast.parse(Path(module.__file__).read_text()) for module in (kernel, smc)]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return "".join(map(ast.dump, trees))


def reference_of(case, folder=None, effort=0):
    """Give a case's reference at one of `smc.EFFORTS`, from `folder` if it is there."""
    target = target_of(case)
    if folder is None:
        return smc.sample(target, effort)
    contents = [
        _sampler_code(),
        target.labels,
        target.uncentre.tolist(),
        *(each.tolist() for each in target.tables),
    ]
    path = Path(folder) / f"{hashlib.sha256(repr(contents).encode()).hexdigest()[:24]}-{effort}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, **vars(smc.sample(target, effort)))
        partial.replace(path)
    with np.load(path) as stored:
        return smc.Reference(**stored)
