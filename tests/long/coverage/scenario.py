"""What a scenario is: a simulator, the model that an analyst would write, and the true values."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

MEAN = "Mean"
# The true mean comes from this many data sets' worth of units, so its error is under 2% of a standard error.
_POPULATION_MULTIPLE = 3000


@dataclass
class Scenario:
    """One way in which data arise and go missing.

    `simulate(rng, size)` gives the columns with nothing missing, and a mask of gaps for some of them. The
    response is always `y`, and a cluster or person is `id`. `size` counts the independent units: ids if there
    are any, and otherwise rows. `options` holds the other arguments of `Model`, and `estimator` is the usual
    analysis of a frame without gaps.
    """

    simulate: Callable
    formula: str
    coefficients: dict[str, float]
    size: int
    estimator: Callable
    options: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.simulate.__name__

    @cached_property
    def truths(self):
        rng = np.random.default_rng(zlib.crc32(b"population"))
        parts = 30  # to bound the memory
        means = [
            self.simulate(rng, self.size * _POPULATION_MULTIPLE // parts)[0]["y"].mean() for _ in range(parts)
        ]
        return self.coefficients | {MEAN: float(np.mean(means))}

    def _seeds(self, number):
        # Seeding by name leaves a scenario's data as they are when others are added.
        return np.random.SeedSequence([zlib.crc32(self.name.encode()), number]).generate_state(2)

    def fit_seed(self, number):
        return int(self._seeds(number)[1]) // 2  # R's seeds are signed

    def data_set(self, number, size=None):
        """Give a numbered data set in full, and with its gaps."""
        columns, gaps = self.simulate(np.random.default_rng(self._seeds(number)[0]), size or self.size)
        full = pd.DataFrame(columns)
        return full, full.assign(**{name: full[name].mask(mask) for name, mask in gaps.items()})


class Scenarios(dict):
    """Scenarios by name."""

    def add(self, formula, coefficients, size, estimator, **options):
        """Register the decorated simulator."""

        def register(simulate):
            self[simulate.__name__] = Scenario(simulate, formula, coefficients, size, estimator, options)
            return simulate

        return register
