"""Imports and includes point downward, as `docs/architecture.md` draws them."""

import ast
import graphlib
import re

from tests.support import ROOT

# From the top. A part may use those in later rows, but not the others in its own.
PYTHON_LAYERS = [
    {"interop", "__main__"},
    {"__init__"},
    {"_nonlinear", "_eigen"},
    {"_jacobian", "_torch_sla", "dense"},
    {"_sparse", "_attention", "_copy"},
    {"_pseudoinverse", "_distributed"},
    {"_krylov"},
    {"_preconditioners"},
    {"_direct"},
    {"_method"},
    {"_matrix"},
    {"_dense", "_ragged"},
    {"_solving"},
    {"_checks"},
    {"_native"},
    {"_status", "_cpu"},
    {"_arguments"},
]
NATIVE_LAYERS = [{"cpu", "gpu"}, {"calls"}, {"core"}]


def imported_names(path):
    """Every dotted name that an import anywhere in the file may stand for."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_file(name):
    """The file of the longest prefix of `name` that is a module."""
    stem = ROOT.joinpath(*name.split("."))
    files = stem.with_suffix(".py"), stem.with_suffix(".pyi"), stem / "__init__.py"
    found = [file for file in files if file.exists()]
    return found[0] if found else module_file(name.rpartition(".")[0])


def imports():
    return {
        path: {module_file(x) for x in imported_names(path) if x.split(".")[0] == "jax_sla"}
        for path in (ROOT / "jax_sla").rglob("*.py")
    }


def includes():
    ours = re.compile(r'#include "(?!xla/)(\w+/.*)"')
    return {
        path: {ROOT / "ffi" / x for x in ours.findall(path.read_text())}
        for path in (ROOT / "ffi").rglob("*")
        if path.suffix in (".h", ".cc", ".cu")
    }


def assert_downward(uses, layers):
    rank = {name: depth for depth, layer in enumerate(layers) for name in layer}

    def part(path):
        return path.relative_to(ROOT).parts[1].partition(".")[0]

    edges = [(user, used) for user in uses for used in uses[user] if part(user) != part(used)]
    assert {part(path) for edge in edges for path in edge} == set(rank)
    assert [(user, used) for user, used in edges if rank[part(user)] >= rank[part(used)]] == []
    graphlib.TopologicalSorter(uses).prepare()  # raises if files within a part form a cycle


def test_imports_point_downward():
    assert_downward(imports(), PYTHON_LAYERS)


def test_includes_point_downward():
    assert_downward(includes(), NATIVE_LAYERS)


def test_nothing_imports_a_private_part_of_jax_or_an_example_one_of_ours():
    def private_imports(folder, package):
        names = (name for path in (ROOT / folder).rglob("*.py") for name in imported_names(path))
        return [name for name in names if re.match(rf"{package}(\.\w+)*\._[a-z]", name)]

    assert private_imports("jax_sla", "(jax|jaxlib|lineax|equinox)") == []
    assert private_imports("examples", "(jax|jax_sla|diffrax|lineax)") == []
