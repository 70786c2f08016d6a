"""How a term asks for the values that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# A NumPy array of any shape, a number, or a traced vector that answers to NumPy's ufuncs.
type Values = Any


@dataclass(frozen=True, order=True)
class Ref:
    """One input of a term.

    Attributes
    ----------
    name : str
        A variable; or, if `effect` is set, a group effect of the model of interest, such as ``1|id``.
    lag : int
        How many waves back to look; -1 is the next wave, or this one if it is the person's last.
    first : bool
        Whether to look at the person's first wave instead.
    effect : bool
        Whether `name` is a group effect.
    wave : int
        Unless it is -1, the wave to look at instead; for a person who has no row there, their nearest.
    any_visit : bool
        Whether `lag` counts unscheduled visits as well as waves.
    """

    name: str
    lag: int = 0
    first: bool = False
    effect: bool = False
    wave: int = -1
    any_visit: bool = False


# Numbers come on their raw scale, and factors as the float codes 0, 1, ... of their levels.
type Lookup = Callable[[Ref], Values]
