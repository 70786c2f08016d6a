"""Matching a call's arguments to its function, which needs no data."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from mnarformula.formula.expressions import Fold
from mnarformula.formula.functions import FUNCTIONS, Treatment
from mnarformula.formula.parser.tokens import Source
from mnarformula.formula.parser.tree import Call, Chain, Literal, Name, Node, Prefix
from mnarformula.wording import suggestion


def _signature(function: str) -> inspect.Signature:
    _context, *parameters = inspect.signature(FUNCTIONS[function].build).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def split_call(call: Call, source: Source) -> tuple[Node | None, list[Any], dict[str, Any]]:
    """Give a call's variable, if it takes one, and its constants by position and by name."""
    if call.function not in FUNCTIONS:
        listed = sorted((name for name in FUNCTIONS if "." not in name), key=str.lower)
        raise source.error(
            call.position,
            f"{call.function[:40]!r} is not a function that a formula can call."
            f"{suggestion(call.function.rpartition('.')[2], listed)} "
            f"The functions are {', '.join(listed)}. "
            "Compute anything else as a column, or add it with register_function.",
        )
    signature = _signature(call.function)
    try:
        matched = signature.bind(*call.arguments, **dict(call.keywords))
    except TypeError as error:
        raise source.error(
            call.position, f"The arguments do not fit {call.function}{signature}: {error}."
        ) from None
    arguments = list(matched.args)
    variable = None if FUNCTIONS[call.function].takes == "constant" else arguments.pop(0)
    keywords = {key: constant(value, source) for key, value in matched.kwargs.items()}
    return variable, [constant(argument, source) for argument in arguments], keywords


def constant(node: Node, source: Source) -> Any:
    """Evaluate an argument that cannot depend on the data."""
    match node:
        case Literal(value):
            return value
        case Call("c", arguments, ()):
            return tuple(constant(argument, source) for argument in arguments)
        case Call("Treatment", (level,), ()) | Call("Treatment", (), (("reference", level),)):
            return Treatment(constant(level, source))
        case Prefix("neg") | Chain():
            operands = [constant(child, source) for child in node.children]
            if all(isinstance(operand, float) for operand in operands):
                with np.errstate(all="ignore"):
                    numbers = np.array(operands)
                    result = Fold(node.operators)(*numbers) if isinstance(node, Chain) else -numbers[0]
                if np.isfinite(result):
                    return float(result)
    raise source.error(
        node.position,
        f"{node.label[:40]} must be a constant, such as 2, 'text', True or c(1, 2). A formula cannot read "
        "Python variables; put a value in with an f-string.",
    )


def variables(
    node: Node, source: Source, within: tuple[Call, ...] = ()
) -> Iterator[tuple[Name, tuple[Call, ...]]]:
    """Check every call, and yield each name that stands for a variable with the calls around it."""
    if isinstance(node, Name):
        yield node, within
    elif isinstance(node, Call):
        variable, _, _ = split_call(node, source)
        if variable is not None:
            yield from variables(variable, source, (*within, node))
    else:
        for child in node.children:
            yield from variables(child, source, within)
