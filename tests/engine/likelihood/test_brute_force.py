"""Every form of the likelihood, against a hand-written density summed over a full grid."""

from itertools import combinations_with_replacement

import numpy as np
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

from mnarformula.backends.pymc import export
from mnarformula.engine.conditional.draws import draw_unknowns
from mnarformula.engine.conditional.pointwise import log_likelihood
from mnarformula.engine.likelihood.factors import Factors
from mnarformula.engine.likelihood.unknowns import Unknowns
from mnarformula.engine.quadrature.error_check import calibrate_people
from mnarformula.engine.quadrature.plan import shared_unknowns
from mnarformula.engine.sampling.sample import posterior_target
from tests.engine.likelihood.brute import posterior_at
from tests.engine.likelihood.cases import CASES

PYTHON = pytensor.compile.Mode(linker="py", optimizer="None")


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def some_values(case, ids, seed):
    """Give possible values, on their lines, for the numbered unknowns."""
    rng, unknowns = np.random.default_rng(seed), Unknowns(case.model.spec)
    values = np.where(
        unknowns.discrete, rng.integers(2, size=unknowns.size), rng.normal(0, 0.7, unknowns.size)
    )
    for submodel, cells in unknowns.cells.items():
        if submodel.absorbing is not None:
            values[cells.ids] = cells.rows % 4 > seed % 2 + 1
    return values[ids]


def given_shared(case):
    """Give a posterior of one draw that holds the unknowns which people share, and the frame with them in."""
    shared = np.flatnonzero(shared_unknowns(Factors(case.model.spec)))
    values = some_values(case, shared, 0)
    return posterior_at(case.parameters(), shared, values), case.given(shared, values)


def test_each_persons_likelihood(case):
    posterior, frame = given_shared(case)
    ours = log_likelihood(case.model.spec, posterior, [0])[0]
    assert ours == pytest.approx(case.log_likelihood(case.parameters(), frame), abs=case.tolerance)


def test_the_exported_likelihood(case):
    """The potential follows the density as the parameters and the nodes change."""
    model, unknowns, gaps = case.model.to_pymc(integrate=True), Unknowns(case.model.spec), []
    nodes = {f"{each.name or each.response}_unobserved": cells.ids for each, cells in unknowns.cells.items()}
    for group, effects in unknowns.effects.items():
        nodes |= dict(zip(group.labels, effects.ids, strict=True))
    nodes = {name: ids for name, ids in nodes.items() if name in model.named_vars}
    ids = np.concatenate([np.zeros(0, int), *nodes.values()])
    labels = list(case.parameters().index)
    inputs = [model[name] for name in [*labels, *nodes]]
    potential = pytensor.function(inputs, model["likelihood"], mode=PYTHON, on_unused_input="ignore")
    for seed in range(2):
        p, values = case.parameters(seed), some_values(case, np.arange(unknowns.size), seed)
        ours = potential(*p, *(values[own].astype(model[name].dtype) for name, own in nodes.items()))
        frame = case.given(ids, values[ids])
        gaps.append(ours - case.log_likelihood(p, frame).sum() - case.log_slopes(frame))
    assert gaps[0] == pytest.approx(gaps[1], abs=case.tolerance)


def test_the_native_model_has_the_joint_density(case):
    """Its priors too, at values that the labels and `Export.point` must agree on."""
    spec, gaps = case.model.spec, []
    exported, ids = export(case.model.built, Factors(spec, everything=True)), np.arange(Unknowns(spec).size)
    model, labels = exported.model, list(case.parameters().index)
    assert not model.potentials
    assert sorted(np.concatenate([node.ids for node in exported.nodes])) == list(ids)
    # LKJ(1) is flat in the correlations, although not in the partial correlations.
    plain = remove_value_transforms(model)
    terms = plain.logp([each for each in plain.basic_RVs if not each.name.endswith("_partial")], sum=False)
    outputs = [sum(term.sum() for term in terms)]
    outputs += plain.replace_rvs_by_values([plain[label.replace("/", "∕")] for label in labels])
    evaluate = pytensor.function(plain.value_vars, outputs, mode=PYTHON, on_unused_input="ignore")
    for seed in range(2):
        p, values = case.parameters(seed), some_values(case, ids, seed)
        ours, *parameters = evaluate(**exported.point(p.to_numpy(), values))
        assert parameters == pytest.approx(p.to_numpy())
        frame = case.given(ids, values)
        # Only a transform in the formula moves a missing value off its raw scale.
        slopes = case.log_slopes(frame, [each.response for each in spec.submodels if each.transform.is_log])
        theirs = case.log_likelihood(p, frame).sum() + slopes + log_prior(case, p)
        for block in case.effects:
            effects = frame.drop_duplicates(case.key(block[0]))[list(block)]
            theirs += np.sum(
                case.effect_density(p, block, effects) - case.effect_density(p, block, 0 * effects)
            )
        gaps.append(ours - theirs)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-7)


def log_prior(case, p):
    """Give the density of the case's priors. Those of correlations are flat: LKJ(1), or uniform."""
    spec, p = case.model.spec, p.copy()
    for predictor in spec.interest.all_predictors:
        if predictor.has_intercept:
            p.iloc[predictor.coefficients[0]] += p.iloc[predictor.coefficients] @ predictor.centres
    domains, centre = np.array([each.domain for each in spec.parameters]), case.parameters()
    real, positive = domains == "real", domains == "positive"
    return (
        stats.norm.logpdf(p[real], centre[real], 0.2).sum()
        + stats.lognorm.logpdf(p[positive], 0.15, scale=centre[positive]).sum()
    )


def differences(function, point, step=1e-5):
    steps = step * np.eye(point.size)
    return (function(point + steps) - function(point - steps)) / (2 * step)


@pytest.mark.parametrize("integrate", [False, True])
def test_the_samplers_target_is_the_posterior_times_its_jacobian(case, integrate):
    spec, rng, gaps = case.model.spec, np.random.default_rng(0), []
    target = posterior_target(Factors(spec), integrate, case.parameters().to_numpy())
    own = [target.coordinates.of(case.parameters(nudge).to_numpy()) for nudge in range(2)]
    points = np.hstack([own, 0.5 * rng.standard_normal((2, target.input_ids.size))])
    target = calibrate_people(target, points, 5e-4).finer
    count = len(spec.parameters)
    for point, natural, ours in zip(points, target.natural(points), target.values(points), strict=True):
        p, frame = case.parameters() * 0 + natural[:count], case.given(target.input_ids, natural[count:])
        theirs = log_prior(case, p) + case.log_likelihood(p, frame).sum() + case.log_slopes(frame)
        for block in case.effects:
            effects = frame.drop_duplicates(case.key(block[0]))[list(block)].dropna()
            theirs += np.sum(case.effect_density(p, block, effects)) if len(effects) else 0.0
        gaps.append(ours - theirs - np.linalg.slogdet(differences(target.natural, point))[1])
    assert gaps[0] == pytest.approx(gaps[1], abs=case.tolerance if target.rule.members.size else 1e-5)
    gradient = target.gradients(points[:1])[1][0]
    assert gradient == pytest.approx(differences(target.values, points[0]), rel=1e-5, abs=1e-5)


def test_drawn_unknowns_follow_their_conditional(case, draws=600):
    """Compare bounded first and second moments, of each unknown and of each pair within a person."""
    spec, (posterior, frame), scores = case.model.spec, given_shared(case), []
    state = draw_unknowns(spec, posterior, np.zeros(draws, int), np.random.default_rng(0))
    for rows, grid, log_weights in case.grids(dict(case.parameters()), frame):
        weights, features = special.softmax(log_weights), [(1.0, 1.0)]
        for (name, level), points in grid.items():
            row = rows.index[rows[case.key(name)] == level][0]
            if name in state.effects:
                drawn = state.effects[name][:, int(level)]
            else:
                drawn = state.values[name][:, spec.panel.variables[name].slot[row]]
            if not np.isnan(drawn).all():
                centre = np.tan(weights @ np.arctan(points))
                features.append((np.arctan(points - centre), np.arctan(drawn - centre)))
        for (exact, drawn), (other, other_drawn) in list(combinations_with_replacement(features, 2))[1:]:
            mean = weights @ (exact * other)
            error = np.sqrt(weights @ (exact * other - mean) ** 2 / draws)
            scores.append((np.mean(drawn * other_drawn) - mean) / (error + 1e-9))
    # There are about 2,000 scores in all, so that chance alone exceeds this in one run out of a hundred.
    assert np.abs(scores).max() < 4.6
