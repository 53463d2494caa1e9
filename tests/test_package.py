"""The layering, the lazy names, and the examples in the docs."""

import ast
import graphlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import linreg_jax as lj
from linreg_jax.sources.dispatch import DataOptions
from tests.examples import run_examples

ROOT = Path(__file__).parent.parent
ABOVE_FITTING = {"core", "data", "sources", "solvers", "fitting"}
MAY_USE = {
    "core": {"jax", "optax", "chex", "numpy", "scipy", "threadpoolctl"},
    "data": {"core", "numpy", "scipy", "pyarrow", "python_calamine", "chardet"},
    "sources": {"core", "data", "jax", "numpy", "scipy"},
    "solvers": {"core", "data", "sources", "jax", "optax", "numpy", "scipy"},
    "fitting": {"core", "data", "sources", "solvers", "jax", "optax", "numpy", "scipy"},
    "plot": ABOVE_FITTING | {"numpy", "scipy", "matplotlib"},
    "report": ABOVE_FITTING | {"plot", "numpy", "scipy", "matplotlib"},
    "sklearn": ABOVE_FITTING | {"numpy"},
    "cli": ABOVE_FITTING
    | {
        "plot",
        "report",
        "linreg_jax",
        "__version__",
        "typer",
        "rich",
        "jax",
        "optax",
        "numpy",
        "pyarrow",
    },
}


def imports(path):
    """List what a module imports when it runs, which leaves out what only type checkers see."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [
        n
        for n in tree.body
        if not (isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (name for alias in node.names for name in [f"{node.module}.{alias.name}"])


def test_imports_run_one_way():
    files = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p
        for p in ROOT.glob("linreg_jax/**/*.py")
    }
    graph = {}
    for module, path in files.items():
        layer, names = module.split(".")[1], list(imports(path))
        used = {name.removeprefix("linreg_jax.").split(".")[0] for name in names}
        assert layer not in MAY_USE or used - sys.stdlib_module_names <= MAY_USE[layer] | {layer}, (
            module
        )
        graph[module] = {n for name in names for n in (name, name.rpartition(".")[0]) if n in files}
    graphlib.TopologicalSorter(graph).prepare()


def test_experiments_use_the_public_face_only():
    names = {name for path in ROOT.glob("experiments/**/*.py") for name in imports(path)}
    assert {n for n in names if n.startswith("linreg_jax")} <= {
        "linreg_jax",
        "linreg_jax.plot",
        "linreg_jax.sklearn.Regressor",
    }


def test_lazy_names_are_those_that_editors_see():
    declared = re.findall(r"import (\w+) as \1", Path(lj.__file__).read_text())
    assert sorted(declared) == lj.__all__ and all(getattr(lj, name) for name in declared)


def test_fitting_arrays_loads_no_extras_and_changes_no_setting():
    script = """
import sys, linreg_jax as lj
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
lj.fit([0, 1, 2], [1, 3, 6]).summary()
assert all(jax.config.values[key] == value for key, value in before.items())
print(sorted({"pyarrow", "matplotlib", "rich", "sklearn"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_predicting_a_file_loads_no_jax(write, tmp_path):
    path = write("a,g,y\n1,p,3\n2,q,5\n3,p,11\n4,q,17\n5,p,27\n")  # a² + 2 for p, a² + 1 for q
    lj.fit(path, "y", degree=2, absorb="g").save(tmp_path / "model")
    command = [sys.executable, "-X", "importtime", "-m", "linreg_jax", "predict", "model", path]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert list(map(float, done.stdout.split()[1:])) == pytest.approx([3, 5, 11, 17, 27])
    assert " pyarrow\n" in done.stderr and " jax\n" not in done.stderr


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_docs_examples_run_and_their_links_lead_somewhere(page, tmp_path, monkeypatch):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link
    run_examples(page, tmp_path, monkeypatch)


def test_the_docs_reference_has_every_public_name_and_argument():
    from linreg_jax import plot, sklearn

    sections = {}
    for section in re.split(r"(?m)^###? ", (ROOT / "docs/reference.md").read_text("utf-8")):
        heading = section.partition("\n")[0]
        for name in re.findall(r"`(.+?)`", heading) or [heading]:
            sections[name] = set(re.findall(r"\w+", section))
    assert DataOptions.__annotations__.keys() <= sections["The data arguments"]

    never_called = (
        lj.Model,
        lj.CrossValidation,
        lj.GroupModels,
        lj.Moments,
        lj.Status,
        lj.FitWarning,
    )
    for prefix, module in ("", lj), ("plot.", plot), ("sklearn.", sklearn):
        for name in module.__all__:
            public, words = getattr(module, name), sections[prefix + name]
            functions = [] if public in never_called else [public]
            functions += [
                f for n, f in vars(public).items() if n in words and inspect.isfunction(f)
            ]
            for function in functions:
                assert inspect.signature(function).parameters.keys() - {"self"} <= words, function
