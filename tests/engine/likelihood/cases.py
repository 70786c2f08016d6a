"""The tiny models that are checked against brute force, by name."""

from tests.engine.likelihood import cross_sections, panels
from tests.engine.likelihood.cross_sections import FAMILIES
from tests.engine.likelihood.densities import CHANCES


def _named(make, *choices):
    choices = [each if isinstance(each, tuple) else (each,) for each in choices or [()]]
    return {"-".join(map(str, (make.__name__, *each))): make(*each) for each in choices}


CASES = (
    _named(cross_sections.response, *FAMILIES, ("gaussian", "probit"), ("gaussian", "cloglog"))
    | _named(cross_sections.binomial, *CHANCES)
    | _named(cross_sections.cumulative, *CHANCES)
    | _named(cross_sections.categorical)
    | _named(cross_sections.transformed_and_kinked)
    | _named(cross_sections.sigma_formula)
    | _named(cross_sections.reasons)
    | _named(cross_sections.covariate, *FAMILIES)
    | _named(cross_sections.factor_covariate, "ordinal", "nominal")
    | _named(cross_sections.spline)
    | _named(cross_sections.chained_covariates)
    | _named(cross_sections.many_discrete_gaps)
    | _named(panels.shared_covariate, ("real", "id"), ("binary", "id"), ("real", "g"), ("binary", "g"))
    | _named(panels.changing_covariate)
    | _named(panels.slopes, "gaussian", ("gaussian", False), "bernoulli")
    | _named(panels.groups, ("gaussian", "g"), ("gaussian", "h"), ("poisson", "g"), ("bernoulli", "h"))
    | _named(panels.shared_parameter)
    | _named(panels.effects_in_missingness)
    | _named(
        panels.dropout,
        *((kind, family) for kind in ("ar1", "cs", "unstructured") for family in ("gaussian", "t")),
    )
    | _named(panels.dropout, ("ar1", "gaussian", True), ("ar1", "t", True))
    | _named(panels.paper)
    | _named(panels.absorbing_chain)
    | _named(panels.lagged_response)
    | _named(panels.waves_and_items)
)
