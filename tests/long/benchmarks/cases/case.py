"""What a case and its peers consist of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Nutpie:
    """A PyMC model and its settings. One chain a core spends the least time on warm-up.

    `build` takes the data. A scalar is named by our label, and a vector has our labels as its coordinates.
    """

    build: Callable
    adaptation: str = "diag"
    chains: int = 2
    tune: int = 400
    draws: int = 2000
    jitter: bool = True


@dataclass(frozen=True)
class Jags:
    """A JAGS model and its settings. `build` takes the data, and returns a `JagsModel`."""

    build: Callable
    tune: int = 500
    draws: int = 10_000


@dataclass(frozen=True)
class JagsModel:
    """The body of a model, its data, and the labels of each node to keep."""

    text: str
    data: Mapping
    labels: Mapping[str, list[str]]


@dataclass(frozen=True)
class Case:
    """One comparison.

    `simulate` takes a number of people, and `model` takes the data. `best` names, for each size, the peers
    that run by default: the best in short trials, and any that came close or that a target names. `targets`
    holds the speed-up to reach over a peer at the usual size, if it is more than the usual twofold.
    """

    title: str
    people: int
    simulate: Callable
    model: Callable
    peers: Mapping[str, Nutpie | Jags]
    best: Mapping[int, list[str]]
    targets: Mapping[str, float] = field(default_factory=dict)

    def data(self, size=1):
        return self.simulate(self.people * size)


def with_metrics(name, build, **settings):
    """Offer a PyMC model under both of nutpie's mass matrices."""
    return {name: Nutpie(build, **settings), f"{name}-low-rank": Nutpie(build, "low_rank", **settings)}
