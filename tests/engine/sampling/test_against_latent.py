"""Our posterior for the paper's model, against the hand-written one with a node for every unknown."""

from dataclasses import replace

import pytest

from tests.long.benchmarks import peers
from tests.long.benchmarks.agreement import compare, describe, describe_fit
from tests.long.benchmarks.cases import paper


@pytest.mark.slow
@pytest.mark.parametrize(
    ("people", "seed", "deltas"),
    [(250, 2, (0.62, -0.26)), (559, 3, (0.2, -0.6)), (800, 4, (1.0, 0.0)), (1500, 5, (0.4, -0.15))],
)
def test_the_posterior_matches_latent_on_other_cohorts(people, seed, deltas):
    data = paper.simulate(people, seed, deltas)
    ours = describe_fit(paper.model(data).fit(draws=4000, random_seed=seed, progressbar=False))
    # The least ESS of `latent` is about one in 70 draws, and its own error must be well below the 0.1 SD allowed.
    long_run = replace(paper.BASELINE, tune=1000, draws=32_000)
    run = peers.sample_nutpie(long_run, peers.compile_model(long_run, paper.latent(data)), seed)
    theirs = describe(run.chains).loc[ours.index]

    agreement = compare(ours, theirs)
    assert agreement.judged == agreement.total == 27
    assert not agreement.differs, agreement
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs.sd).max() < 0.1
    assert (ours.sd / theirs.sd - 1).abs().max() < 0.1
