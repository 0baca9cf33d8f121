import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from support import ROOT

LAYERS = ["common", "manifests", "video", "dataset", "model", "prep", "cache", "eval", "train", "search"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def imports_in(path, source):
    """The full names of what a file imports from prvr, however it spells them and wherever in the file."""
    package = ["prvr", *path.parent.parts]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("prvr."))
        elif isinstance(node, ast.ImportFrom):
            parts = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*parts, *filter(None, [node.module])])
            yield from (f"{module}.{alias.name}" for alias in node.names if module.split(".")[0] == "prvr")


@pytest.mark.parametrize(
    "line",
    [
        "import prvr.train.job",
        "from prvr.train import job",
        "from prvr import train",
        "from .. import train",
        "from ..train.job import x",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert [name.split(".")[1] for name in imports_in(Path("prep/a.py"), f"def f():\n    {line}")] == ["train"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_before_it_and_never_from_prep(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for name in imports_in(path.relative_to(ROOT), path.read_text()):
            assert name.split(".")[1] in {layer, *LAYERS[: LAYERS.index(layer)]} - ({"prep"} - {layer}), path


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count, and so do those for type checkers."""
    paths = [path.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    files = {".".join(["prvr", *path.with_suffix("").parts]).removesuffix(".__init__"): path for path in paths}
    needs = {
        module: {
            name if name in files else name.rpartition(".")[0] for name in imports_in(path, (ROOT / path).read_text())
        }
        for module, path in files.items()
    }
    assert "prvr.model.clip" in needs["prvr.model.adapter"]
    TopologicalSorter(needs).prepare()  # raises, and names the circle


def test_every_package_is_installed():
    folders = [path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")]
    assert {"prvr", *(".".join(["prvr", *f.parts]) for f in folders)} == set(PROJECT["tool"]["setuptools"]["packages"])


def imported_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_help_needs_nothing_heavy():
    commands = [target.partition(":")[0] for target in PROJECT["project"]["scripts"].values()]
    assert not imported_by(*commands) & {"torch", "pandas", "numpy", "h5py", "av", "pydantic"}


def test_scoring_a_cache_needs_no_model():
    assert not imported_by("prvr.eval.gallery") & {"open_clip", "transformers"}


def test_packing_and_opening_a_cache_need_no_torch():
    assert "torch" not in imported_by("prvr.prep.job", "prvr.dataset.loader", "prvr.cache.build")
