"""Data sets, each with our model of it and hand-written peers that have the same priors.

The PyMC peers sum out discrete gaps, use a closed form where one exists, and sample every other unknown as a
node. None has a quadrature rule tuned by hand.
"""

from tests.long.benchmarks.cases import binary, birthweight, long, mixed, paper, rand, small, trial

CASES = {
    "small": small.CASE,
    "paper": paper.CASE,
    "rand": rand.CASE,
    "mixed": mixed.CASE,
    "birthweight": birthweight.CASE,
    "trial": trial.CASE,
    "trial-fixed": trial.FIXED_CASE,
    "binary": binary.CASE,
    "long": long.CASE,
}
