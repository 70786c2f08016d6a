import ast
from pathlib import Path

import mnarformula

STAGES = (
    *("errors", "limits", "version", "wording", "inputs", "files"),
    *(
        "formula",
        "data",
        "trials",
        "families",
        "spec",
        "engine",
        "backends",
        "results",
        "sensitivity",
        "display",
    ),
    *("datasets", "fit", "grid", "model", "study", "loading"),
)


def test_each_stage_imports_only_earlier_ones():
    package, upwards = Path(mnarformula.__file__).parent, []
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for statement in ast.parse(path.read_text()).body if own != "__init__" else []:
            if isinstance(statement, ast.ImportFrom) and statement.module.startswith("mnarformula."):
                stage = statement.module.split(".")[1]
                upwards += [(path.name, stage)] * (STAGES.index(stage) > STAGES.index(own))
    assert not upwards


def test_nothing_imports_inside_a_function():
    inner = {
        ast.unparse(statement)
        for path in Path(mnarformula.__file__).parent.rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef)
        for statement in ast.walk(function)
        if isinstance(statement, ast.Import | ast.ImportFrom)
    }
    assert not inner
