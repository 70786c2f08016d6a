"""Choose and draft the model of a covariate or an auxiliary variable, where the user has left it open."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from scipy import special, stats

from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.families.flexible import CensoredGaussian
from mnarformula.families.lookup import COVARIATE_ONLY, covariate_family
from mnarformula.formula.parser.parse import parse
from mnarformula.formula.parser.syntax import name_node
from mnarformula.formula.parser.tree import Name
from mnarformula.formula.refs import Ref
from mnarformula.formula.response import Transform
from mnarformula.formula.terms import Design, Term
from mnarformula.formula.transforms import Codes, Range
from mnarformula.spec import screening
from mnarformula.spec.automatic_design import automatic_design, bind_terms
from mnarformula.spec.candidates import Candidates, Group, candidate_terms
from mnarformula.spec.columns import evaluate, observed_on
from mnarformula.spec.covariate_types import binary_transform, discrete_family, observed_values
from mnarformula.spec.definition import CovariateModel
from mnarformula.spec.drafts import Draft, ModelFrame
from mnarformula.spec.interest import require_order
from mnarformula.spec.plain_models import plain_shape
from mnarformula.spec.screening import ROWS_PER_COLUMN, Regression
from mnarformula.spec.shapes import choose_shape
from mnarformula.spec.statements import Imputation, Statements
from mnarformula.spec.types import Role

_UNBOUNDED = (-np.inf, np.inf)
# Screening drops predictors that have gaps until it has this many complete rows, or half of all.
_ENOUGH_COMPLETE = 300
# Groups with this many rows on average get intercepts of their own while a shape is chosen.
_LARGE_GROUP = 4
# Products with a partner that have no more columns than this need no evidence.
_FEW_PRODUCTS = 8


class _Sample:
    """Some observed rows of one variable, on which terms are tried."""

    def __init__(self, model_frame: ModelFrame, name: str, rows: np.ndarray, interest: Draft) -> None:
        # A copy, since binding a term can derive variables that the model will not need.
        self.model_frame, self.name, self.constants = copy(model_frame), name, interest.design.constants
        self.rows = rows[~np.isnan(model_frame.values(name, rows))]

    @property
    def values(self) -> np.ndarray:
        return self.model_frame.values(self.name, self.rows)

    def matrix(self, terms: Sequence[Term]) -> np.ndarray:
        return evaluate(terms, observed_on(self.model_frame.panel, self.rows), self.rows.size)

    def columns(self, texts: Sequence[str]) -> np.ndarray:
        return self.matrix(
            bind_terms(self.model_frame, self.name, self.rows, texts, self.constants).terms[1:]
        )

    def keep_complete(self, matrix: np.ndarray) -> np.ndarray:
        """Narrow the rows to some on which `matrix` is complete, and give it there."""
        gaps = np.isnan(matrix)
        order = np.argsort(gaps.sum(axis=0), kind="stable")
        complete = ~np.logical_or.accumulate(gaps[:, order], axis=1)
        used = np.sort(order[complete.sum(axis=0) >= min(_ENOUGH_COMPLETE, len(matrix) / 2)])
        kept = np.flatnonzero(~gaps[:, used].any(axis=1))
        if kept.size > screening.MOST_ROWS:
            # Evenly spaced values keep the shape of them all, whatever the order of the rows.
            ranked = kept[np.lexsort([*matrix[kept][:, used].T, self.values[kept]])]
            kept = ranked[
                ((np.arange(screening.MOST_ROWS) + 0.5) * kept.size / screening.MOST_ROWS).astype(int)
            ]
        self.rows = self.rows[kept]
        return matrix[kept][:, used[: kept.size // 2]]

    def group(self, factor: tuple[str, ...]) -> np.ndarray:
        columns = np.column_stack([self.model_frame.values(name, self.rows) for name in factor])
        return np.unique(columns, axis=0, return_inverse=True)[1].ravel()

    def finest_group(self, factors: Sequence[tuple[str, ...]]) -> np.ndarray | None:
        large = [each for each in map(self.group, factors) if each.size >= _LARGE_GROUP * (each.max() + 1)]
        return max(large, key=np.max, default=None)


class AutomaticModels:
    """Makes models that follow their variable's shape, and are at least as rich as the model of interest.

    A model that the definition has resolved already, as one from a saved file has, is used as it stands.
    """

    def __init__(self, model_frame: ModelFrame, statements: Statements, interest: Draft) -> None:
        self.model_frame, self.statements, self.interest = model_frame, statements, interest
        self.resolved = statements.definition.covariate_models
        rooted = {name: 0.0 for formula in statements.formulas for name in formula.rooted}
        self.floors = rooted | statements.lower_bounds
        self.scales: dict[str, str] = {}  # each variable that has a model, as text on that model's scale

    def draft(
        self,
        name: str,
        prefix: str,
        role: Role,
        rows: np.ndarray,
        predictors: Sequence[str],
        transition: bool = False,
        like: Draft | None = None,
    ) -> Draft:
        """Draft a model of the variable `name` on `rows`, whose labels start with `prefix`.

        Parameters
        ----------
        predictors : sequence of str
            The variables that it may read within a wave.
        transition : bool
            Whether every row has a previous wave, which it then reads too.
        like : Draft, optional
            Another model of the same variable, whose family and scale it takes.
        """
        model_frame, constants = self.model_frame, self.interest.design.constants
        model = self.resolved.get(prefix)
        if model is None:
            formulas = self.statements.interest
            found = candidate_terms(model_frame, formulas, name, predictors, self.scales, bool(transition))
            model = self._choose(name, rows, found, bool(transition), like)
        family, transform = self._response(name, model, rows, None) if like is None else _response_of(like)
        right, design = automatic_design(model_frame, name, rows, model.terms, constants)
        formula, sigma = f"{model.left} ~ {right}", None
        if model.sigma_terms:
            right, sigma = automatic_design(model_frame, name, rows, model.sigma_terms, constants)
            formula += f"; sigma ~ {right}"
        trials = None if like is None else like.trials
        return Draft(
            prefix,
            role,
            formula,
            name,
            transform,
            family,
            rows,
            design,
            sigma,
            trials,
            automatic=True,
            resolved=model,
        )

    def written(
        self,
        imputation: Imputation,
        role: Role,
        rows: np.ndarray,
        design: Design,
        absorbing: int | None = None,
    ) -> Draft:
        """Draft the user's formula, whose right side is `design`. Without a family it follows the shape."""
        name, given, formula = imputation.name, imputation.given, imputation.formula
        model = self.resolved.get(name)
        if model is None:
            bounds = self._bounds(imputation)
            is_open = given.family is None and isinstance(formula.left, Name)
            if is_open and (plain := self._plain_shape(name)):
                model = self._censored_at_bounds(name, replace(plain, range=Range(*bounds)))
            elif is_open:
                sample = _Sample(self.model_frame, name, rows, self.interest)
                matrix = sample.keep_complete(sample.matrix(design.all_terms))
                group = sample.finest_group([each.factor for each in design.groups])
                model = self._shape(sample, matrix, group, bounds)
            else:
                assert formula.left is not None
                model = CovariateModel(given.family or "gaussian", formula.left.text, range=Range(*bounds))
                model = self._censored_at_bounds(name, model)
        family, transform = self._response(name, model, rows, absorbing)
        assert formula.left is not None
        text = model.left + formula.text.removeprefix(formula.left.text)
        return Draft(
            name, role, text, name, transform, family, rows, design, absorbing=absorbing, resolved=model
        )

    def _plain_shape(self, name: str) -> CovariateModel | None:
        """Keep to the variable's type if `priors` names its coefficients, whose units a shape would change."""
        definition = self.statements.definition
        taken = {text for term in self.interest.design.terms for text in (term.name, *term.labels)}
        own = [key for key in definition.priors if key.startswith(f"{name}_") and key not in taken]
        shaped = any(each in key for key in own for each in ("_skew", "_tailweight", "_threshold", "_sigma_"))
        if shaped or not own:
            return None
        return plain_shape(name, self.model_frame.panel.variables[name], self.floors.get(name))

    def _bounds(self, imputation: Imputation) -> tuple[float, float]:
        name, variable = imputation.name, self.model_frame.panel.variables[imputation.name]
        if imputation.given.bounds is None:
            return _UNBOUNDED
        if variable.levels is not None:
            raise MnarError(
                f"{name!r} is a factor, so it cannot have `bounds`. Its imputations are its levels."
            )
        low, high = imputation.given.bounds
        seen = observed_values(variable)
        if (outside := seen[(seen < low) | (seen > high)]).size:
            raise MnarError(
                f"{name!r} has {outside.size:,} observed value(s) outside its `bounds` of {low:g} and {high:g}, "
                f"such as {outside[0]:g}. Widen the bounds, or correct those values."
            )
        return low, high

    def _censored_at_bounds(self, name: str, model: CovariateModel) -> CovariateModel:
        """Take a normal variable's values that lie on a bound as censored there."""
        seen = observed_values(self.model_frame.panel.variables[name])
        censored = (bool(seen.min() == model.range.low), bool(seen.max() == model.range.high))
        if not any(censored) or model.family not in ("gaussian", *COVARIATE_ONLY):
            return model
        family = CensoredGaussian.name if model.family == "gaussian" else model.family
        return replace(model, family=family, range=replace(model.range, censored=censored))

    def _shape(
        self, sample: _Sample, matrix: np.ndarray, group: np.ndarray | None, bounds: tuple[float, float]
    ) -> CovariateModel:
        """Choose a family, a left side and a range, given the predictors' `matrix` on the sample's rows."""
        name, text = sample.name, name_node(sample.name).text
        variable = self.model_frame.panel.variables[name]
        family, seen = discrete_family(variable, bool(np.isfinite(bounds[1]))), observed_values(variable)
        if family is not None:
            numbered = family == "cumulative" and variable.levels is None
            return CovariateModel(family, text, values=tuple(np.unique(seen).tolist()) if numbered else ())

        def bind(left: str) -> Transform:
            return self.model_frame.bind_left(parse(f"{left} ~ 1"), sample.rows)

        regression = Regression.on(matrix, group)
        return choose_shape(text, seen, sample.values, regression, bind, self.floors.get(name), bounds)

    def _response(
        self, name: str, model: CovariateModel, rows: np.ndarray, absorbing: int | None
    ) -> tuple[Family, Transform]:
        """Make the family and the transform that `model` describes."""
        variable, family = self.model_frame.panel.variables[name], covariate_family(model.family)
        if family.has_trials:
            raise MnarError(
                f"The {family.name} family cannot impute {name!r}. Use poisson, or make it an ordered factor."
            )
        if absorbing is not None and (family.support != "levels" or model.values):
            raise MnarError(f"`absorbing` needs two values or a factor. List {name!r} in `categorical`.")
        if family.ordinal:
            require_order(self.model_frame, name)
        transform = self.model_frame.bind_left(parse(f"{model.left} ~ 1"), rows)
        if family.binary and transform.is_identity:
            transform = binary_transform(name, variable, absorbing)
        elif model.values:
            transform = Transform(name, (Codes(model.values),))
        if isinstance(family, CensoredGaussian):
            limits = np.array(_UNBOUNDED)
            limits[list(model.range.censored)] = transform.forward(np.array(model.range.censored_ends))
            if not transform.increasing:
                limits = np.where(np.isinf(limits), -limits, limits)[::-1]
            family = replace(family, limits=(float(limits[0]), float(limits[1])))
        self.scales.setdefault(name, model.as_predictor)
        return family, replace(transform, range=model.range)

    def _choose(
        self,
        name: str,
        rows: np.ndarray,
        found: Candidates,
        transition: bool,
        like: Draft | None,
    ) -> CovariateModel:
        """Choose the shape with every likely term in the regression, and then the terms on that scale."""
        sample, text = _Sample(self.model_frame, name, rows, self.interest), name_node(name).text
        groups = [each for each in dict.fromkeys(found.groups) if self._can_group(sample, each.factor)]
        certain = [each.factor for each in groups if each.slope == "1" and not transition]
        products, possible = self._products(sample, found)
        required = list(dict.fromkeys([*found.required, *products]))
        optional = [each for each in dict.fromkeys([*found.optional, *possible]) if each not in required]

        matrix = sample.keep_complete(sample.columns([f"lag({text})"] * transition + required))
        shape = self._plain_shape(name) if like is None else None
        if like is None:
            if transition:
                matrix = np.column_stack([matrix, _normal_scores(sample.columns([f"lag({text})"]))])
            blocks = {each: sample.columns([each]) for each in optional}
            room = max(sample.rows.size // ROWS_PER_COLUMN - matrix.shape[1], 0)
            curves = np.hstack([matrix[:, :0], *blocks.values()])[:, :room]
            model = shape or self._shape(
                sample, np.hstack([matrix, curves]), sample.finest_group(certain), _UNBOUNDED
            )
            family, transform = self._response(name, model, rows, None)
        else:
            blocks = {each: sample.columns([each]) for each in optional}
            family, transform = _response_of(like)
            model = _shape_of(like)
        if transition:
            required.insert(0, f"lag({model.as_predictor})")
        if family.support == "count":
            required = [self._tamed(each) for each in required]
        if family.has_trials or sample.rows.size < 3 * ROWS_PER_COLUMN or np.ptp(sample.values) == 0:
            return replace(model, terms=(*required, *_group_terms(map(Group, certain))))

        matrix = sample.columns(required)
        y, weight, side = _working_response(family, transform, sample.values, matrix)
        ungrouped = Regression.on(matrix, None, weight)
        regression = Regression.on(matrix, sample.finest_group(certain), weight)
        if regression.residuals(y[:, None]).std() <= 1e-7 * y.std():
            return replace(model, terms=tuple(required))
        y = screening.fit_normal(regression, y[:, None], side).completed[:, 0] if side.any() else y
        terms = [*required, *screening.select(regression, y, blocks)]
        for each in terms[len(required) :]:
            regression, ungrouped = regression.adding(blocks[each]), ungrouped.adding(blocks[each])

        if transition:
            # The previous value hides a lasting effect from the residuals, but the first value shows it.
            first = f"first({model.as_predictor})"
            if family.continuous or screening.select(regression, y, {first: sample.columns([first])}):
                certain = [each.factor for each in groups]
        kept = [each for each in groups if each.slope == "1" and each.factor in certain]
        kept += [each for each in groups if each not in kept and _is_needed(sample, each, ungrouped, y)]
        if transition and Group((self.model_frame.ledger.id or "",)) in kept:
            # A person's effect is tied to their first value (Wooldridge's initial conditions).
            terms.insert(1, first)
        sigma_terms: list[str] = []
        if "sigma" in family.auxiliary and like is None and shape is None:
            line = family.line.forward(transform.forward(sample.values))
            squares = screening.fit_normal(regression, line[:, None], side).squares[:, 0]
            sigma_terms = self._sigma_terms(sample, found, terms, np.sqrt(squares))
        return replace(model, terms=(*terms, *_group_terms(kept)), sigma_terms=tuple(sigma_terms))

    def _can_group(self, sample: _Sample, factor: tuple[str, ...]) -> bool:
        """Say whether the variable has several groups of `factor`, and some with several observed values."""
        model_frame = self.model_frame
        for column in factor:
            gaps = np.isnan(model_frame.panel.variables[column].values).any()
            if gaps or model_frame.varies_within(Ref(column), sample.name):
                return False
        sizes = np.bincount(sample.group(factor))
        return sizes.size > 1 and int(np.count_nonzero(sizes > 1)) > 1

    def _is_complete(self, term: str) -> bool:
        variables = self.model_frame.panel.variables
        return not any(np.isnan(variables[each].values).any() for each in parse(term).names)

    def _products(self, sample: _Sample, found: Candidates) -> tuple[list[str], list[str]]:
        """Let the other terms' effects differ by each partner: those products that it must have, and the rest."""
        products = []
        for partner in dict.fromkeys(found.partners):
            own = set(parse(partner).names)
            others = [each for each in dict.fromkeys(found.required) if own.isdisjoint(parse(each).names)]
            products += [f"{partner}:{each}" for each in others if ":" not in each + partner]
            products += [each for each in found.optional if each == f"I(center({partner})^2)"]
        plain = [each for each in products if self._is_complete(each)]
        width = sample.columns([*found.required, *plain]).shape[1] if plain else 0
        added = width - sample.columns(found.required).shape[1] if plain else 0
        affordable = added <= _FEW_PRODUCTS and width * 2 * ROWS_PER_COLUMN <= sample.rows.size
        return plain if affordable else [], products

    def _tamed(self, term: str) -> str:
        """Take the log of an imputed count, which inside another count's log link could grow without limit."""
        counts = (scale for scale in self.scales.values() if scale.startswith("log1p("))
        return next((scale for scale in counts if scale == f"log1p({term})"), term)

    def _sigma_terms(
        self, sample: _Sample, found: Candidates, terms: list[str], sizes: np.ndarray
    ) -> list[str]:
        """Let the spread depend on the partners, and on any complete term that the residuals' `sizes` follow."""
        partners = [self.scales.get(each, each) for each in dict.fromkeys(found.partners)]
        matrix = sample.columns(partners)
        # Each level needs enough values to give an SD.
        rarest = np.count_nonzero(np.nan_to_num(matrix), axis=0).min(initial=sample.rows.size)
        if min(rarest, sample.rows.size / (2 * matrix.shape[1] + 2)) < ROWS_PER_COLUMN:
            partners, matrix = [], matrix[:, :0]
        plain = [
            each for each in terms if each not in partners and self._is_complete(each) and "^" not in each
        ]
        blocks = {each: sample.columns([each]) for each in plain}
        return [*partners, *screening.select(Regression.on(matrix), sizes, blocks)]


def _shape_of(draft: Draft) -> CovariateModel:
    plain = draft.transform.is_identity or draft.family.support == "levels"
    return CovariateModel(
        draft.family.name, name_node(draft.response).text if plain else draft.transform.text
    )


def _response_of(draft: Draft) -> tuple[Family, Transform]:
    return draft.family, draft.transform


def _normal_scores(matrix: np.ndarray) -> np.ndarray:
    """Stand in for a previous value on a scale that is yet to be chosen."""
    ranks = stats.rankdata(matrix, axis=0, nan_policy="omit")
    return special.ndtri(ranks / (np.isfinite(matrix).sum(axis=0) + 1))


def _working_response(
    family: Family, transform: Transform, raw: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Give a response for least squares, its weights, and the side on which each value is censored."""
    y, side = family.line.forward(transform.forward(raw)), transform.range.side(raw)
    if family.continuous:
        return y, None, side
    if family.support == "levels":
        # The most even split of the levels stands for them all.
        splits = [y == code if family.nominal else y <= code for code in np.unique(y)]
        y = 1.0 * min(splits, key=lambda split: abs(split.mean() - 0.5))
    return *screening.linearised(matrix, y, family.support == "levels"), side


def _is_needed(sample: _Sample, group: Group, regression: Regression, y: np.ndarray) -> bool:
    """Test the residuals for effects that vary by a group."""
    index, residuals = sample.group(group.factor), regression.residuals(y[:, None])
    if group.slope == "1":
        return screening.is_clustered(residuals[:, 0], index)
    within = Regression.on(residuals[:, :0], index)
    slopes = within.residuals(screening.standardised(sample.columns([group.slope])))
    return any(screening.is_clustered(scores, index) for scores in (slopes * residuals).T)


def _group_terms(groups: Iterable[Group]) -> list[str]:
    effects: dict[tuple[str, ...], list[str]] = {}
    for group in groups:
        effects.setdefault(group.factor, ["1"]).append(group.slope)
    return [
        f"({' + '.join(dict.fromkeys(slopes))}|{':'.join(name_node(each).text for each in factor)})"
        for factor, slopes in effects.items()
    ]
