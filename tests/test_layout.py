import ast
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

LAYERS = ["common", "manifests", "prep", "model", "cache", "eval", "train", "search"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_from_those_before_it(layer):
    for path in (ROOT / layer).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                assert node.module.split(".")[0] in LAYERS[: LAYERS.index(layer)], path


def test_every_package_is_installed():
    folders = [path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("__init__.py")]
    assert {"prvr", *(".".join(["prvr", *f.parts]) for f in folders)} == set(PROJECT["tool"]["setuptools"]["packages"])


def imported_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_help_needs_nothing_heavy():
    commands = [target.partition(":")[0] for target in PROJECT["project"]["scripts"].values()]
    assert not imported_by(*commands) & {"torch", "pandas", "numpy", "h5py", "av", "pydantic"}


def test_packing_and_opening_a_cache_need_no_torch():
    assert "torch" not in imported_by("prvr.prep.job", "prvr.prep.loader", "prvr.cache.build")
