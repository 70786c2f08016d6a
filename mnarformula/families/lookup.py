"""Find a family by its name."""

from dataclasses import replace

from mnarformula.errors import MnarError
from mnarformula.families.base import Family
from mnarformula.families.continuous import CONTINUOUS
from mnarformula.families.custom import RegisteredFamily
from mnarformula.families.discrete import DISCRETE
from mnarformula.families.flexible import FLEXIBLE
from mnarformula.families.links import LINKS
from mnarformula.wording import nearest

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (*CONTINUOUS, *DISCRETE)}
COVARIATE_ONLY: dict[str, type[Family]] = {family.name: family for family in FLEXIBLE}
REGISTERED: dict[str, RegisteredFamily] = {}


def covariate_family(name: str) -> Family:
    """Look up a covariate's family. Gamma takes the log link, which keeps every imputed mean positive."""
    if isinstance(name, str) and name in COVARIATE_ONLY:
        return COVARIATE_ONLY[name](LINKS["identity"])
    family = get_family(name)
    return get_family(name, "log") if family.link.name == "inverse" else family


def get_family(name: str, link: str | None = None) -> Family:
    """Look up a family by Bambi's name, with the given link or Bambi's default."""
    known: dict[str, type[Family] | RegisteredFamily] = {**FAMILIES, **REGISTERED}
    if not isinstance(name, str) or name not in known:
        aliases = {"normal": "gaussian", "student": "t", "studentt": "t", "logistic": "bernoulli"}
        near = nearest(name, [*known, *aliases])
        hint = f" Did you mean {aliases.get(near, near)!r}?" if near else ""
        raise MnarError(f"Unknown family {name!r}.{hint} The families are {', '.join(known)}.")
    family = known[name]
    if link is not None and link not in family.links:
        raise MnarError(f"The {name} family cannot take the link {link!r}. Use {' or '.join(family.links)}.")
    chosen = LINKS[link or family.links[0]]
    return replace(family, link=chosen) if isinstance(family, RegisteredFamily) else family(chosen)
