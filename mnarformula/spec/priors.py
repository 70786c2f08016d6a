"""Number the parameters, giving each the user's prior or else its default."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mnarformula.errors import MnarError
from mnarformula.spec.definition import ElicitedPrior, GivenPrior, PriorEntry
from mnarformula.spec.distributions import start_within
from mnarformula.spec.types import Covariance, CovariancePrior, Distribution, JointPrior, Parameter
from mnarformula.wording import listing, squeeze, suggestion

# Bambi's keys for all the slopes, and all the group terms, of the model of interest.
WILDCARDS = ("common", "group_specific")


class ParameterTable:
    """The parameters so far.

    Parameters
    ----------
    priors : mapping
        The user's entries.
    inherited : collection of str
        The keys that come from a parent model. They give way to the others, and may go unused.
    """

    def __init__(self, priors: Mapping[str, PriorEntry], inherited: Collection[str] = ()) -> None:
        self.parameters: list[Parameter] = []
        self.position: dict[str, int] = {}
        self.informed: set[int] = set()  # those with a prior that the user wrote for them in particular
        self.chosen: set[int] = set()  # those that any of the user's entries reaches
        self._priors = priors
        self._inherited = inherited
        self._keys = {squeeze(key): key for key in priors}
        self._names: set[str] = set()
        self._used: set[str] = set()
        self._elicited: dict[ElicitedPrior, None] = {}
        if len(self._keys) < len(priors):
            twice = next(key for key in priors if self._keys[squeeze(key)] != key)
            raise MnarError(f"`priors` names {twice!r} twice, with different spacing. Keep one.")

    def add(self, term: Sequence[Parameter], wildcard: str = "", centre_given: bool = False) -> np.ndarray:
        """Add one term's parameters, and return their numbers.

        If `centre_given`, a user's distribution is for centred predictors wherever the default is.
        """
        numbers = []
        for place, default in enumerate(term):
            key = self._find(default, wildcard)
            parameter = default
            if key is not None:
                entry = self._priors[key]
                if squeeze(key) == squeeze(default.label):
                    parameter = self._given(default, entry, key, 0, 1)
                else:
                    parameter = self._given(default, entry, key, place, len(term))
                centred = default.centred and centre_given and isinstance(parameter.prior, Distribution)
                if isinstance(entry, GivenPrior) and entry.centred is not None:
                    centred = entry.centred
                parameter = replace(parameter, centred=centred)
            numbers.append(self._append(parameter, key))
        return np.array(numbers, dtype=int)

    def is_given(self, name: str) -> bool:
        """Whether the user has a prior for a term or a label."""
        return squeeze(name) in self._keys

    def add_correlations(self, labels: Sequence[str], term: str) -> tuple[np.ndarray, float]:
        """Add a matrix's correlations; return their numbers, and their LKJ prior's concentration."""
        eta, numbers = 1.0, []
        for place, label in enumerate(labels):
            parameter = Parameter(label, term, None, "correlation")
            key = self._find(parameter, "")
            entry = None if key is None else self._priors[key]
            if isinstance(entry, GivenPrior) and entry.name.startswith("LKJ"):
                given = entry.args.get("eta", 1.0)
                if not isinstance(given, float) or given <= 0:
                    raise MnarError(f"The LKJ prior for {key!r} needs a number above 0 as its `eta`.")
                eta = given
            elif key is not None:
                own = squeeze(key) == squeeze(label)
                parameter = self._given(
                    parameter, self._priors[key], key, *((0, 1) if own else (place, len(labels)))
                )
            numbers.append(self._append(parameter, key))
        _check_correlations([self.parameters[number] for number in numbers], term)
        return np.array(numbers, dtype=int), eta

    def under_default(self, block: Covariance, prior: CovariancePrior | None) -> Covariance:
        """Put a block's SDs and correlations under one `prior`, unless the user chose a prior for any."""
        if prior is None or not self.chosen.isdisjoint([*block.sd, *block.correlation]):
            return block
        for number in block.sd:
            self.parameters[number] = replace(self.parameters[number], prior=None)
        return replace(block, prior=prior)

    def joint_priors(self) -> tuple[JointPrior, ...]:
        """Gather the elicited priors, each over those of its labels that follow it or are fixed."""
        found = []
        for prior in self._elicited:
            places, numbers = [], []
            for place, label in enumerate(prior.labels):
                number = self.position.get(label)
                if number is not None and (self._priors.get(label) == prior or self.parameters[number].fixed):
                    places.append(place)
                    numbers.append(number)
            found.append(
                JointPrior(np.array(numbers), prior.mean[places], prior.covariance[np.ix_(places, places)])
            )
        return tuple(found)

    def outdated(self) -> list[str]:
        """List the inherited keys of each elicited prior that has lost a term, and so its meaning."""
        entries = {key: self._priors[key] for key in self._inherited}
        lost = [entry for key, entry in entries.items() if key not in self.position]
        broken = [prior for prior in self._elicited if prior in lost]
        return [key for key, entry in entries.items() if entry in broken]

    def applied(self) -> dict[str, PriorEntry]:
        """Return the entries that still apply, and refuse any new one that names nothing."""
        known = set(map(squeeze, self._names))
        for key in self._priors:
            if squeeze(key) not in known and key not in self._inherited:
                hint = suggestion(key, self._names, cutoff=0.5)
                terms = list(dict.fromkeys(parameter.term for parameter in self.parameters))
                raise MnarError(
                    f"`priors` names {key!r}, which this model lacks.{hint} Its terms are {listing(terms, 30)}."
                )
        return {key: entry for key, entry in self._priors.items() if key in self._used}

    def _append(self, parameter: Parameter, key: str | None) -> int:
        if parameter.label in self.position:
            raise MnarError(
                f"Two parameters would both be labelled {parameter.label!r}. Rename the column that causes "
                "this, or give the missingness formula a `name`."
            )
        number = self.position[parameter.label] = len(self.parameters)
        self.parameters.append(parameter)
        if key is not None:
            self.chosen.add(number)
            if key not in WILDCARDS:
                self.informed.add(number)
        return number

    def _find(self, parameter: Parameter, wildcard: str) -> str | None:
        names = prior_keys(parameter)
        self._names.update([*names, wildcard] if wildcard else names)
        keys = [self._keys[name] for name in map(squeeze, names) if name in self._keys]
        keys.sort(key=lambda key: key in self._inherited)
        if wildcard and wildcard in self._priors:
            keys.append(wildcard)
        self._used.update(keys[:1])
        return keys[0] if keys else None

    def _given(self, default: Parameter, entry: PriorEntry, key: str, place: int, size: int) -> Parameter:
        if (
            _is_group_sd(default)
            and isinstance(entry, GivenPrior)
            and squeeze(key) in (squeeze(default.term), WILDCARDS[1])
        ):
            entry = _sd_of_effects(entry, key, default.label)
        if isinstance(entry, ElicitedPrior):
            _check_elicited(entry, default)
            self._elicited[entry] = None
            return replace(default, prior=None)
        if isinstance(entry, GivenPrior):
            arguments = tuple((name, _pick(value, key, place, size)) for name, value in entry.args.items())
            prior = Distribution(entry.name, arguments)
            return replace(default, prior=prior, start=start_within(prior, default))
        value = _pick(entry, key, place, size)
        if (default.domain == "positive" and value <= 0) or (
            default.domain == "correlation" and abs(value) >= 1
        ):
            allowed = "above 0" if default.domain == "positive" else "between -1 and 1"
            raise MnarError(f"{default.label!r} cannot be fixed at {value:g}: it must be {allowed}.")
        return replace(default, prior=value)


def prior_keys(parameter: Parameter) -> list[str]:
    """List the keys of `priors` that reach a parameter, the most particular first."""
    return [parameter.label, *[f"{parameter.term}_sigma"] * _is_group_sd(parameter), parameter.term]


def _is_group_sd(parameter: Parameter) -> bool:
    return "|" in parameter.term and parameter.label.startswith(f"{parameter.term}_sigma")


def _pick(value: object, key: str, place: int, size: int) -> float:
    """Take one label's number from an argument that may hold one for each label of its term."""
    if isinstance(value, tuple):
        if len(value) != size:
            raise MnarError(f"The prior for {key!r} gives {len(value)} numbers for {size} parameter(s).")
        return float(value[place])
    if not isinstance(value, int | float):
        raise MnarError(
            f"The prior for {key!r} has a prior as one of its arguments. Only a group term, such as "
            "'1|id', can have that, for its `sigma`."
        )
    return float(value)


def _sd_of_effects(entry: GivenPrior, key: str, label: str) -> PriorEntry:
    mean = entry.args.get("mu", 0.0)
    centred = not isinstance(mean, GivenPrior) and not np.any(mean)
    if entry.name != "Normal" or not centred or set(entry.args) - {"mu"} != {"sigma"}:
        raise MnarError(
            f"Group effects are normal with mean 0, so the prior for {key!r} must look like "
            'Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=1)). Or give the prior of their '
            f"standard deviation under {label!r}."
        )
    return entry.args["sigma"]


def _check_elicited(prior: ElicitedPrior, parameter: Parameter) -> None:
    if parameter.label not in prior.labels or parameter.domain != "real":
        raise MnarError(
            f"An elicited prior on {', '.join(prior.labels)} cannot serve for {parameter.label!r}."
        )
    size = len(prior.labels)
    shaped = prior.mean.shape == (size,) and prior.covariance.shape == (size, size)
    if not (
        shaped
        and np.isfinite(prior.mean).all()
        and np.allclose(prior.covariance, prior.covariance.T)
        and _is_positive_definite(prior.covariance)
    ):
        raise MnarError(
            "An elicited prior needs one mean for each label, and a positive definite covariance."
        )


def _is_positive_definite(matrix: np.ndarray) -> bool:
    if not (np.isfinite(matrix).all() and (np.diag(matrix) > 0).all()):
        return False
    scale = np.sqrt(np.diag(matrix))
    return bool(np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] > 0)


def _check_correlations(parameters: Sequence[Parameter], term: str) -> None:
    if len(parameters) < 2 or all(parameter.prior is None for parameter in parameters):
        return
    if not all(parameter.fixed for parameter in parameters):
        raise MnarError(
            f"The correlations in {term!r} constrain one another. Fix them all, or give them one prior "
            'such as Prior("LKJCorr", eta=2).'
        )
    size = round((1 + np.sqrt(1 + 8 * len(parameters))) / 2)
    lower = np.zeros((size, size))
    lower[np.tril_indices(size, -1)] = [parameter.prior for parameter in parameters]
    if not _is_positive_definite(lower + lower.T + np.eye(size)):
        raise MnarError(f"The values fixed for {term!r} do not form a correlation matrix.")
