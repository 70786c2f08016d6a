"""Work on a fit that is kept between calls. None of it may change a result."""

import threading
import weakref
from typing import Any

import numpy as np

from mnarformula.engine.posterior import Posterior
from mnarformula.spec.types import Spec

# The most values in an array that is kept.
_MOST_KEPT = 2**23
# Each thread of a grid works on a fit of its own.
_latest = threading.local()


def cache_for(spec: Spec, posterior: Posterior) -> dict[Any, Any]:
    """Give a place for work on one fit. It lasts until this thread turns to another, or the fit is gone."""
    if posterior not in getattr(_latest, "work", ()) or _latest.spec() is not spec:
        _latest.spec, _latest.work = weakref.ref(spec), weakref.WeakKeyDictionary({posterior: {}})
    return _latest.work[posterior]


def can_cache(posterior: Posterior, draws: np.ndarray, width: int) -> bool:
    """Whether `draws` are all of a fit's, and few enough for `width` values each to be kept between calls."""
    return len(draws) * width <= _MOST_KEPT and np.array_equal(draws, np.arange(len(posterior.flat)))
