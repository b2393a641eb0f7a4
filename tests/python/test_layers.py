"""The rules of CONTRIBUTING.md for the Python package."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / "python"
LAYERS = ["_client", "_networks", "_accumulate", "_attach", "_run", "_start", "_trainers"]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text()) for path in ROOT.rglob("*.py")
}


def imports(module):
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            found |= {base, *(f"{base}.{alias.name}" for alias in node.names)} & TREES.keys()
    return found


def layer(module):
    name = module.split(".")[1]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_there_is_no_circle_of_imports_and_each_goes_down():
    graph = {module: imports(module) for module in TREES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES) and any(graph.values())
    assert not [(module, other) for module, others in graph.items() for other in others if layer(other) > layer(module)]


@pytest.mark.parametrize("module", [module for module in TREES if layer(module) == 0])
def test_the_client_knows_no_framework(module):
    names = {node.id for node in ast.walk(TREES[module]) if isinstance(node, ast.Name)}
    assert not names & {"torch", "jax", "transformers"} and "sys.modules['torch" not in ast.unparse(TREES[module])


def test_other_objects_private_names_are_used_in_these_files_alone():
    users = {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) not in ("self", "sys", "os")
    }
    of_trainer = {"leanburn._trainers.transformers_size", "leanburn._attach.start_up.sitecustomize"}
    assert users == {"leanburn._networks.internals", "leanburn._attach.frameworks", *of_trainer}
