"""The layering of the package. Every import counts, those for types and inside functions too."""

import ast
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import mnarformula

STAGES = (
    *("errors", "limits", "version", "wording", "inputs", "files"),
    *("formula", "data", "trials", "families", "spec", "engine", "backends", "results", "sensitivity"),
    *("display", "storage", "datasets", "extending", "fit", "grid", "model", "study", "loading"),
)
PACKAGE = Path(mnarformula.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def imports(tree: ast.AST) -> Iterator[tuple[str, str | None]]:
    """Yield each of our modules that is imported anywhere in `tree`, and any alias that the import gives."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((each.name, each.asname) for each in node.names if each.name in TREES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Use absolute imports."
            for each in node.names if node.module in TREES else ():
                module = f"{node.module}.{each.name}"
                yield module if module in TREES else node.module, each.asname


GRAPH = {name: {module for module, _ in imports(tree)} for name, tree in TREES.items()}


def stage(module: str) -> int:
    return len(STAGES) if module == "mnarformula" else STAGES.index(module.split(".")[1])


def test_imports_for_types_and_inside_functions_are_seen():
    source = "if TYPE_CHECKING:\n from mnarformula import fit\ndef f():\n import mnarformula.grid as g"
    assert set(imports(ast.parse(source))) == {("mnarformula.fit", None), ("mnarformula.grid", "g")}


def test_each_stage_imports_only_earlier_ones():
    assert not [(name, used) for name in GRAPH for used in GRAPH[name] if stage(used) > stage(name)]


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(GRAPH)  # or a CycleError names them


def test_everything_of_ours_goes_by_its_own_name():
    assert not [(name, alias) for name, tree in TREES.items() for _, alias in imports(tree) if alias]
