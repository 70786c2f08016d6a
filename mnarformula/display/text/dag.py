"""The joint model as a directed acyclic graph: what it holds, and its DOT source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mnarformula.display.responses import mean_symbol
from mnarformula.spec.types import Spec, SubModel

RANDOM, INCOMPLETE, CONSTANT, LOGICAL = "#FFF3B0", "#F0A030", "#CFE6F7", "#C03A00"

# Beyond this many, the models of one role share a box: each reads all those before it, so arrows would swarm.
_MOST_BOXES = 3
_TITLES = {
    "covariate": "Covariate imputation model",
    "interest": "Model of interest",
    "auxiliary": "Auxiliary variable model",
    "missingness": "Model of missingness",
}
_AUXILIARY = {"sigma": "σ", "nu": "ν", "alpha": "α", "kappa": "κ", "threshold": "τ"}


@dataclass(frozen=True)
class Box:
    """One boxed part of the graph.

    Attributes
    ----------
    responses, covariates : tuple of str
        The variables that it models, and the fully observed ones that it reads.
    coefficients, predictor, auxiliary : str
        The symbols of its nodes; `auxiliary` is empty if the family has no other free parameter.
    factors : tuple of str
        What its group effects vary by.
    parents : tuple of int
        The boxes whose responses it reads; itself, if it reads its own at another wave.
    shares_effects : bool
        Whether it reads the group effects of the model of interest.
    """

    role: str
    title: str
    responses: tuple[str, ...]
    incomplete: bool
    covariates: tuple[str, ...]
    coefficients: str
    predictor: str
    auxiliary: str
    factors: tuple[str, ...]
    plate: str
    parents: tuple[int, ...]
    shares_effects: bool


def boxes_of(spec: Spec) -> tuple[Box, ...]:
    """Group the sub-models into boxes, each after those that it depends on."""
    variables = Counter(role for role, _ in {(each.role, each.response) for each in spec.submodels})
    members: dict[tuple[str, str], list[SubModel]] = {}
    for submodel in spec.submodels:
        merged = submodel.role != "missingness" and variables[submodel.role] > _MOST_BOXES
        name = submodel.name if submodel.role == "missingness" else submodel.response
        members.setdefault((submodel.role, "" if merged else name), []).append(submodel)
    home = {
        submodel.response: place
        for place, group in enumerate(members.values())
        for submodel in group
        if submodel.role != "missingness"
    }
    return tuple(_box(spec, group, place, home) for place, group in enumerate(members.values()))


def _box(spec: Spec, group: Sequence[SubModel], place: int, home: dict[str, int]) -> Box:
    role = group[0].role
    predictors = [predictor for submodel in group for predictor in submodel.all_predictors]
    refs = sorted({ref for predictor in predictors for ref in predictor.refs})
    read = [ref for ref in refs if not ref.effect]
    parents = {home[ref.name] for ref in read if ref.name in home}
    if not any(home.get(ref.name) == place and (ref.lag or ref.first) for ref in read):
        parents.discard(place)
    if any(submodel.absorbing is not None for submodel in group):
        parents.add(place)
    labels = {spec.parameters[number].label for predictor in predictors for number in predictor.coefficients}
    auxiliary = [
        _AUXILIARY.get(name, name)
        for submodel in group
        for name, numbers in submodel.auxiliary.items()
        if not all(spec.parameters[number].fixed for number in numbers)
    ]
    auxiliary += ["Σ" for submodel in group if submodel.residuals is not None]
    auxiliary += ["σ" for submodel in group if submodel.log_sigma is not None]
    responses = dict.fromkeys(sub.name if role == "missingness" else sub.response for sub in group)
    rows = len(np.unique(np.concatenate([submodel.rows for submodel in group])))
    return Box(
        role=role,
        title=_TITLES[role] + ("s" if len(responses) > 1 else ""),
        responses=tuple(responses),
        incomplete=role != "missingness"
        and any(np.isnan(spec.panel.variables[submodel.response].values).any() for submodel in group),
        covariates=tuple(dict.fromkeys(ref.name for ref in read if ref.name not in home)),
        coefficients={"covariate": "φ", "interest": "β", "auxiliary": "ψ"}.get(
            role, "θ, δ" if labels & {*spec.deltas} else "θ"
        ),
        predictor=", ".join(dict.fromkeys(map(mean_symbol, group))),
        auxiliary=", ".join(dict.fromkeys(auxiliary)),
        factors=tuple(dict.fromkeys(each.factor for predictor in predictors for each in predictor.groups)),
        plate=f"{rows:,} rows" + (" at risk" if role == "missingness" else ""),
        parents=tuple(sorted(parents)),
        shares_effects=any(ref.effect for ref in refs),
    )


def to_dot(boxes: Sequence[Box]) -> str:
    """Write the graph in Graphviz's language. Users' text appears only in quoted labels."""
    logical = f'[color="{LOGICAL}", style=dashed]'
    interest = next(place for place, box in enumerate(boxes) if box.role == "interest")
    lines = [
        "digraph model {",
        '  graph [fontname="Helvetica"];',
        '  edge [fontname="Helvetica", fontsize=10];',
        f'  node [fontname="Helvetica", shape=ellipse, style=filled, fillcolor="{RANDOM}"];',
    ]
    for n, box in enumerate(boxes):
        marked = f', fillcolor="{INCOMPLETE}", peripheries=2' if box.incomplete else ""
        outside = [f"coefficients{n} [label={_quoted(box.coefficients)}];"]
        inside = [
            f"predictor{n} [label={_quoted(box.predictor)}];",
            f"response{n} [label={_quoted(*box.responses)}{marked}];",
        ]
        edges = [f"coefficients{n} -> predictor{n} {logical};", f"predictor{n} -> response{n};"]
        if box.auxiliary:
            outside.append(f"auxiliary{n} [label={_quoted(box.auxiliary)}];")
            edges.append(f"auxiliary{n} -> response{n};")
        if box.covariates:
            inside.append(
                f'covariates{n} [label={_quoted(*box.covariates)}, shape=box, fillcolor="{CONSTANT}"];'
            )
            edges.append(f"covariates{n} -> predictor{n} {logical};")
        if box.factors:
            outside.append(f'spread{n} [label="ς"];')
            inside.append(f"effects{n} [label={_quoted('effects of', *box.factors)}];")
            edges += [f"spread{n} -> effects{n};", f"effects{n} -> predictor{n} {logical};"]
        for parent in box.parents:
            earlier = ' [label=" earlier wave", constraint=false]' if parent == n else ""
            edges.append(f"response{parent} -> predictor{n} {logical}{earlier};")
        if box.shares_effects:
            edges.append(f"effects{interest} -> predictor{n} {logical};")
        lines += [f"  subgraph cluster_{n} {{", f"    label={_quoted(box.title)}; style=rounded;"]
        lines += [f"    {line}" for line in outside]
        lines += [f"    subgraph cluster_plate{n} {{"]
        lines += [f"      label={_quoted(box.plate)}; labelloc=b; labeljust=r; style=solid;"]
        lines += [*(f"      {line}" for line in inside), "    }", "  }", *(f"  {line}" for line in edges)]
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    # Graphviz reads backslash escapes and HTML entities even within quotes.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " ", "\r": " "})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
