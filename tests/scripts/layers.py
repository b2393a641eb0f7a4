"""The rules of docs/architecture.md for the Python package."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "python/leanburn"
imports = {}
for path in PACKAGE.rglob("*.py"):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    relative = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
    names = [[node.module] if node.module else [alias.name for alias in node.names] for node in relative]
    imports[path.stem] = {name.rpartition(".")[2] for listed in names for name in listed}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
            is_own = ast.unparse(node.value) in ("self", "sys")
            assert is_own or path.stem.endswith("_internals"), f"{path.name} uses {ast.unparse(node)}"

list(graphlib.TopologicalSorter(imports).static_order())
below = set(imports["_session"])
while more := {name for module in below for name in imports[module]} - below:
    below |= more
assert not below & {"_frameworks", "_torch_internals", "_loop"}, below
