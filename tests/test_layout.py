"""The package's layers stay apart, and the slow libraries load only when they are needed."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from subprocesses import loaded_modules

PACKAGE = Path(__file__).parents[1] / "lightemu"
SHARED = ["display", "errors", "progress"]
LAYERS = [
    "numerics",
    "storage",
    "inputs",
    "kernels",
    "distributions",
    "likelihoods",
    "inference",
    "predictive",
    "models",
    "sensitivity",
    "analysis",
    "simulators",
    "reporting",
    "cli",
]
MODULES = sorted(
    path.relative_to(PACKAGE)
    for path in PACKAGE.rglob("*.py")
    if path not in (PACKAGE / "__init__.py", PACKAGE / "__main__.py") and path.parent != PACKAGE / "cli"
)


def forbidden_imports(module, source):
    layer = module.parts[0].removesuffix(".py")
    allowed = SHARED if layer in SHARED else SHARED + LAYERS[: LAYERS.index(layer) + 1]
    package = ".".join(["lightemu", *module.parent.parts])
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{origin}.{alias.name}" for alias in node.names]
    # Importing the package itself would reach every layer through its public names.
    return [
        name
        for name in names
        if name.split(".")[0] == "lightemu"
        and name.partition(".")[2].split(".")[0] not in [*allowed, "__version__"]
    ]


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_layer_imports_only_from_earlier_layers(module):
    assert module.parts[0].removesuffix(".py") in SHARED + LAYERS, "give it a place in LAYERS"
    assert forbidden_imports(module, (PACKAGE / module).read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "import lightemu",
        "import lightemu.models.gp",
        "from lightemu import models",
        "from ..models import gp",
        "def late():\n    from lightemu.analysis import validation",
    ],
)
def test_an_import_from_a_later_layer_is_caught(source):
    assert forbidden_imports(Path("inputs/space.py"), source)


def test_closed_form_work_loads_neither_pymc_nor_arviz(tmp_path):
    code = """
import lightemu as le
from lightemu.simulators import relief

X = le.latin_hypercube(relief.space, 32, seed=0)
for model in (le.Lightweight("linear"), le.GaussianProcess(), le.DefaultEmulator()):
    model.fit(X, relief(X), seed=0).save("emulator.nc")
    le.load("emulator.nc").predict(X).interval(0.95)
"""
    assert not loaded_modules(code, tmp_path) & {"pymc", "pytensor", "arviz", "arviz_stats"}


def test_help_loads_no_numerical_library(tmp_path):
    code = """
from contextlib import suppress
from lightemu.cli import main

for arguments in (["--help"], ["fit", "--help"], ["predict", "--help"]):
    with suppress(SystemExit):
        main(arguments)
"""
    assert not loaded_modules(code, tmp_path) & {"numpy", "pandas"}


def import_graph():
    """What each module takes from others, imports inside functions and for type checking included."""
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        origins = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        graph[name] = {node.module for node in origins}
        graph[name] |= {f"{node.module}.{alias.name}" for node in origins for alias in node.names}
    return {name: (imported & graph.keys()) - {name} for name, imported in graph.items()}


@pytest.mark.parametrize("depth", [3, None], ids=["folders", "files"])
def test_imports_run_one_way(depth):
    def room(name):
        return ".".join(name.split(".")[:depth])

    order = TopologicalSorter()
    for name, imported in import_graph().items():
        order.add(room(name), *{room(other) for other in imported} - {room(name)})
    order.prepare()  # raises CycleError, which names the circle


def test_a_picture_loads_only_the_analysis_that_it_shows(tmp_path):
    code = """
import lightemu as le
from lightemu.simulators import relief

X = relief.random_inputs(40, seed=0)
le.plot(le.Lightweight("linear").fit(X, relief(X)), "coverage")
"""
    assert not loaded_modules(code, tmp_path) & {"scipy.stats", "xarray", "lightemu.analysis.matching"}
