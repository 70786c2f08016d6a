"""Compiled code is never stale, and needs no folder that can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mnarformula
from mnarformula.engine.autodiff import disk_cache

CALLER = """
from numba import njit
from disk_cache import cached
from kernel import value
@cached(njit)
def caller():
    return value()
print(caller(), sum(caller.stats.cache_hits.values()))
"""
FIT = """
import numpy as np, pandas as pd, mnarformula as mf
x = np.linspace(0, 1, 50)
data = pd.DataFrame({"x": x, "y": 2 * x + 0.01 * np.sin(99 * x)})
print(mf.__file__, mf.Model("y ~ x", data).fit(cores=1, progressbar=False).summary().loc["x", "mean"])
"""


def printed(folder, script, **variables):
    (folder / "script.py").write_text(script)
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-B", "script.py"]
    done = subprocess.run(command, cwd=folder, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_caller_is_compiled_again_when_only_the_kernel_changes(tmp_path):
    shutil.copy(disk_cache.__file__, tmp_path)
    (tmp_path / "special.py").touch()
    (tmp_path / "caller.py").write_text(CALLER)
    for value, hits in (("1", "0"), ("1", "1"), ("2", "0")):
        (tmp_path / "kernel.py").write_text(f"from numba import njit\nvalue = njit(lambda: {value})")
        assert printed(tmp_path, "import caller") == [value, hits]


@pytest.mark.slow
def test_a_fit_needs_neither_the_install_folder_nor_the_home_folder(tmp_path):
    """A file stands where each cache folder would go, since permissions do not stop an administrator."""
    package = tmp_path / "mnarformula"
    shutil.copytree(Path(mnarformula.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    source, slope = printed(tmp_path, FIT, HOME=str(home))
    assert Path(source).parent == package and float(slope) == pytest.approx(2, abs=0.02)
