"""Write out each sub-model's distribution, linear predictor and priors."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mnarformula.display.responses import kind_of, mean_symbol, success
from mnarformula.display.text.latex import Line, Section, number, text
from mnarformula.spec.assumptions import history_words, title
from mnarformula.spec.definition import PatternMixture
from mnarformula.spec.types import Covariance, Distribution, GroupEffects, Predictor, Spec, SubModel

_GREEK = ("mu", "sigma", "nu", "alpha", "beta", "kappa", "eta")
_HINGE = re.compile(r"pw\(([^,:]+), ([-+.e\d]+)\)\[(<|>=)[-+.e\d]+\]")
_TAGS = {"interest": "", "covariate": "^{x}", "auxiliary": "^{w}", "missingness": "^{m}"}
_COEFFICIENTS = {"interest": r"\beta", "covariate": r"\phi", "auxiliary": r"\psi", "missingness": r"\theta"}
_STRATEGIES = {
    "mar": "the mean under MAR",
    "jump": "the reference group's mean after the event",
    "copy": "the reference group's mean at every wave",
    "increments": "own mean before the event, then the reference group's changes",
    "lmcf": "own last mean, carried forward",
}


def sections_of(spec: Spec, pattern_mixture: PatternMixture | None = None) -> list[Section]:
    """Write out the model of interest, the models of the other variables, and then those of missingness."""
    sizes = Counter(submodel.role for submodel in spec.submodels)
    seen: Counter[str] = Counter()
    shared: dict[str, str] = {}
    sections = []
    for submodel in spec.interest_first:
        seen[submodel.role] += 1
        mark = f"^{{({seen[submodel.role]})}}" if sizes[submodel.role] > 1 else ""
        sections.append(_Writer(spec, submodel, mark, shared).section())
    if pattern_mixture is not None:
        sections.append(_pattern_mixture(spec, pattern_mixture))
    return sections


def _pattern_mixture(spec: Spec, assumption: PatternMixture) -> Section:
    listed = assumption.events is not None
    strategies = [name for name in _STRATEGIES if name in assumption.strategies or (listed and name == "mar")]
    times = r"k\," if assumption.cumulative else ""
    lines = [
        Line(
            r"\eta^{\text{missing}}",
            "=",
            (r"\eta^{*}", rf"+ {times}\Delta"),
            "given the person's observed responses" + (", at the k-th wave affected" if times else ""),
        ),
        *(
            Line(r"\eta^{*}", "=", (text(_STRATEGIES[name]),), f"under the strategy {name}" if listed else "")
            for name in strategies
        ),
    ]
    if assumption.reference is not None:
        column, level = assumption.reference
        lines.append(Line(text("reference"), ":", (text(f"{column} = {level}"),)))
    for label, size in assumption.shifts.items():
        prior = spec.parameter(label).prior if label in spec.shifts else size
        if isinstance(prior, float):
            lines.append(Line(r"\Delta", "=", (number(prior),), label))
        else:
            right = text("the elicited prior") if prior is None else _distribution(prior)
            lines.append(Line(r"\Delta", r"\sim", (right,), label))
    return Section("Pattern-mixture assumption", tuple(lines))


def _distribution(prior: Distribution) -> str:
    names = {name: "\\" + name for name in _GREEK}
    arguments = (f"{names.get(name) or text(name)} = {number(value)}" for name, value in prior.arguments)
    return rf"\operatorname{{{prior.name}}}(" + r",\ ".join(arguments) + ")"


class _Writer:
    """Gives one sub-model's parameters their symbols while writing its lines.

    `mark` tells apart the symbols of sub-models with the same role, and `shared` collects the symbols of
    the group effects that a model of missingness may read.
    """

    def __init__(self, spec: Spec, submodel: SubModel, mark: str, shared: dict[str, str]) -> None:
        self.spec, self.submodel, self.mark, self.shared = spec, submodel, mark, shared
        self.row = "it" if len(spec.panel.waves) > 1 else "i"
        self.own = "i" if spec.panel.variables[submodel.response].varies_by == "person" else self.row
        self.tag = mark or _TAGS[submodel.role]
        self.counts: Counter[str] = Counter()
        self.definitions: list[Line] = []
        self.priors: list[Line] = []

    def section(self) -> Section:
        lines = [*self._predictors()]
        return Section(
            title(self.submodel),
            (self._likelihood(), *lines, *self.definitions, *self._words()),
            (*self.priors,),
        )

    @property
    def _levels(self) -> tuple:
        return self.spec.panel.variables[self.submodel.response].levels or ()

    @property
    def _response(self) -> str:
        submodel = self.submodel
        name = submodel.name if submodel.role == "missingness" else submodel.response
        plain = submodel.transform.is_identity or submodel.family.support == "levels"
        return f"{{{text(name if plain else submodel.transform.text)}}}"

    @property
    def _mean(self) -> str:
        letter = mean_symbol(self.submodel)
        symbol = {"μ": r"\mu", "π": r"\pi"}.get(letter, letter)
        return f"{symbol}_{{{self.own}}}{self.tag if letter == 'μ' else self.mark}"

    def _likelihood(self) -> Line:
        submodel = self.submodel
        values = {
            "mu": self._mean,
            "trials": f"n_{{{self.own}}}",
            "sigma": rf"\sigma_{{{self.own}}}{self.tag}",
        }
        for name, parameters in submodel.auxiliary.items():
            if name == "threshold":
                values[name] = rf"\tau{self.tag}"
                for place, parameter in enumerate(parameters, 1):
                    self._declare(parameter, rf"\tau_{{{place}}}{self.tag}")
            else:
                symbol = ("\\" + name if name in _GREEK else f"{{{text(name)}}}") + self.tag
                held = self.spec.parameters[parameters[0]].prior
                values[name] = (
                    number(held) if isinstance(held, float) else self._declare(parameters[0], symbol)
                )
        if submodel.residuals is not None:
            self._residuals(values["sigma"])
            name = rf"\operatorname{{MVT}}_{{{values['nu']}}}" if "nu" in values else r"\operatorname{MVN}"
            return Line(
                self._response + "_{i}", r"\sim", (name + r"(\mu_{i}, \Sigma)",), "all of a person's waves"
            )
        note = ""
        if kind_of(submodel) == "binary" and submodel.role != "missingness":
            one = success(self.spec, submodel)
            note = "" if one == "1" else f"1 stands for {one}"
        if submodel.absorbing is not None:
            level = self._levels[submodel.absorbing] if self._levels else submodel.absorbing
            note += f"{'; ' if note else ''}once {level}, always {level}"
        right = re.sub(r"<(\w+)>", lambda found: values[found[1]], submodel.family.latex)
        return Line(f"{self._response}_{{{self.own}}}", r"\sim", (right,), note)

    def _residuals(self, sigma: str) -> None:
        residuals = self.submodel.residuals
        assert residuals is not None
        if residuals.by_wave:
            entry = r"\sigma_{s} \sigma_{t} " + (
                r"\rho_{|s - t|}" if residuals.kind == "toeplitz" else r"\rho_{st}"
            )
            for arm, covariance in enumerate(residuals.covariances, 1):
                mark = f"^{{({arm})}}" if residuals.by else ""
                for wave, parameter in enumerate(covariance.sd, 1):
                    self._declare(parameter, rf"\sigma_{{{wave}}}{mark}")
                self._correlations(covariance, rf"\rho{mark}")
        else:
            power = "|s - t|" if residuals.kind == "ar1" else r"1(s \neq t)"
            entry = rf"{{{sigma}}}^2 \rho^{{{power}}}"
            self._declare(residuals.rho, r"\rho")
        note = "for waves s and t" + (
            f", with its own values for each {residuals.by}" if residuals.by else ""
        )
        self.definitions.append(Line(r"\Sigma_{st}", "=", (entry,), note))

    def _predictors(self) -> Iterator[Line]:
        submodel, link = self.submodel, self.submodel.family.link
        for place, predictor in enumerate(submodel.predictors, 1):
            right = self._sum(predictor)
            if kind_of(submodel) == "nominal":
                chance = self._mean.replace(f"_{{{self.own}}}", f"_{{{self.own},%d}}")
                against = f"{self._levels[place]} against {self._levels[0]}" if self._levels else ""
                yield Line(rf"\log({chance % place} / {chance % 0})", "=", right, against)
            elif kind_of(submodel) == "ordinal":
                left = link.latex % rf"P({self._response}_{{{self.own}}} \leq k)"
                yield Line(left, "=", (rf"\tau_{{k}}{self.tag} - (", *right, ")"))
            elif place == 2:
                yield Line(r"\operatorname{logit}(\pi)", "=", right, "the chance of the heap")
            else:
                yield Line(link.latex % self._mean, "=", right)
        if submodel.log_sigma is not None:
            yield Line(
                rf"\log(\sigma_{{{self.own}}}{self.tag})", "=", self._sum(submodel.log_sigma, r"\gamma")
            )

    def _sum(self, predictor: Predictor, letter: str = "") -> tuple[str, ...]:
        letter = letter or _COEFFICIENTS[self.submodel.role]
        labels = [label for term in predictor.terms for label in term.labels]
        pieces = []
        for label, parameter in zip(labels, predictor.coefficients, strict=True):
            name = r"\delta" if self.spec.parameters[parameter].label in self.spec.deltas else letter
            first = label == "Intercept" and not self.counts[f"{name}0"] and not self.counts[name]
            self.counts[f"{name}0" if first else name] += 1
            symbol = self._declare(parameter, f"{name}_{{{0 if first else self.counts[name]}}}{self.mark}")
            pieces.append(self._times(symbol, label))
        pieces += [self._column(label) for term in predictor.offsets for label in term.labels]
        pieces += [piece for group in predictor.groups for piece in self._group(group)]
        return tuple(f"+ {piece}" if place else piece for place, piece in enumerate(pieces)) or ("0",)

    def _times(self, symbol: str, label: str) -> str:
        return symbol if label == "Intercept" else rf"{symbol} \, {self._column(label)}"

    def _column(self, label: str) -> str:
        """Set a column's label, with hinges and shared group effects as the mathematics that they are."""
        hinge = _HINGE.search(label)
        if hinge:
            knot = float(hinge[2])
            shift = f" {'-' if knot > 0 else '+'} {number(abs(knot))}" if knot else ""
            middle = rf"\{'min' if hinge[3] == '<' else 'max'}({self._column(hinge[1])}{shift}, 0)"
            before, after = label[: hinge.start()], label[hinge.end() :]
        else:
            name = next((name for name in self.shared if name in label), None)
            if name is None:
                return f"{{{text(label)}}}_{{{self.own}}}"
            before, _, after = label.partition(name)
            middle = self.shared[name]
        outer = [
            self._column(part) if part else "" for part in (before.removesuffix(":"), after.removeprefix(":"))
        ]
        return r" \, ".join(filter(None, (outer[0], middle, outer[1])))

    def _group(self, group: GroupEffects) -> list[str]:
        columns = [label for term in group.terms for label in term.labels]
        start = self.counts["effects"] + 1
        self.counts["effects"] += len(columns)
        effects = [f"b_{{{start + place},{text(group.factor)}}}{self.tag}" for place in range(len(columns))]
        for label, effect in zip(group.labels, effects, strict=True):
            self.shared |= {f"ranef({quote}{label}{quote})": effect for quote in "\"'"}
        done = 0
        for block in group.blocks:
            size = len(block.sd)
            spreads = [
                self._declare(parameter, rf"\varsigma_{{{start + done + place}}}{self.tag}")
                for place, parameter in enumerate(block.sd)
            ]
            self._effects(effects[done : done + size], spreads, block, f"R_{{{start + done}}}{self.tag}")
            done += size
        return [self._times(effect, column) for effect, column in zip(effects, columns, strict=True)]

    def _effects(
        self, effects: Sequence[str], spreads: Sequence[str], block: Covariance, matrix: str
    ) -> None:
        if len(effects) == 1:
            self.definitions.append(
                Line(effects[0], r"\sim", (rf"\operatorname{{Normal}}(0, {spreads[0]})",))
            )
            return
        self._correlations(block, matrix)
        right = (
            rf"\operatorname{{MVN}}(0, S {matrix} S),",
            rf"\quad S = \operatorname{{diag}}({', '.join(spreads)})",
        )
        self.definitions.append(Line(f"({', '.join(effects)})", r"\sim", right))

    def _correlations(self, covariance: Covariance, symbol: str) -> None:
        prior, lkj = covariance.prior, rf"\operatorname{{LKJ}}(\eta = {number(covariance.eta)})"
        if any(self.spec.parameters[parameter].prior is not None for parameter in covariance.correlation):
            for place, parameter in enumerate(covariance.distinct_correlations, 1):
                self._declare(parameter, f"{{{symbol}}}_{{[{place}]}}")
        elif covariance.lags is not None:
            uniform = r"\operatorname{Uniform}(-1, 1)"
            self.priors.append(Line(symbol, r"\sim", (uniform,), "for each partial autocorrelation"))
        elif prior is None:
            self.priors.append(Line(symbol, r"\sim", (lkj,), "the correlation matrix"))
        elif prior.df is None:
            note = "with half-normal SDs, both for standardised predictors"
            self.priors.append(Line(symbol, r"\sim", (lkj,), note))
        elif self.spec.parameters[covariance.sd[0]].prior is None:
            df = ", ".join(map(number, prior.df))
            wishart = rf"\operatorname{{InverseWishart}}(\Psi; {df})"
            note = "with the degrees of freedom of each wave given those before"
            self.priors.append(Line(r"\Sigma", r"\sim", (wishart,), note))
        else:
            wishart = rf"\operatorname{{InverseWishart}}(I, {prior.df.size + 1})"
            self.priors.append(
                Line(symbol, r"\sim", (text("correlations of"), rf"\; {wishart}"), "each is uniform")
            )

    def _declare(self, place: int, symbol: str) -> str:
        """Record the prior of the parameter that `symbol` stands for."""
        parameter = self.spec.parameters[place]
        note = parameter.label
        if isinstance(parameter.prior, float):
            self.priors.append(Line(symbol, "=", (number(parameter.prior),), f"{note}, fixed"))
            return symbol
        if parameter.prior is not None:
            prior, note = parameter.prior, note + (", for centred predictors" if parameter.centred else "")
            if any(place in joint.parameters for joint in self.submodel.prior_correlations):
                note += ", margin of a joint prior"
        elif block := next((each for each in self.submodel.covariances if place in each.sd), None):
            assert block.prior is not None
            size = math.hypot(*block.prior.root[list(block.sd).index(place)])
            self.priors.append(
                Line(symbol, r"\sim", (text("jointly, with scale"), rf"\; {number(size)}"), note)
            )
            return symbol
        else:
            joint = next(joint for joint in self.spec.joint_priors if place in joint.parameters)
            own = list(joint.parameters).index(place)
            prior = Distribution(
                "Normal", (("mu", joint.mean[own]), ("sigma", joint.covariance[own, own] ** 0.5))
            )
            note += ", margin of a joint prior"
        self.priors.append(Line(symbol, r"\sim", (_distribution(prior),), note))
        return symbol

    def _words(self) -> Iterator[Line]:
        """Define the formula language's own words, where the sub-model uses them."""
        terms = [term for predictor in self.submodel.all_predictors for term in predictor.terms]
        response = f"{{{text(self.spec.interest.response)}}}"
        now, before = response + "_{it}", response + "_{i,t-1}"
        for word, meaning in (("level", (before,)), ("change", (now, f"- {before}"))):
            if word in history_words(self.submodel):
                yield Line(f"{text(word)}_{{it}}", "=", meaning)
        if any("pw(" in _HINGE.sub("", label) for term in terms for label in term.labels):
            yield Line(
                text("pw(x, ...)[a,b)"), "=", (text("the distance that x has covered from a towards b"),)
            )
