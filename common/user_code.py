"""Import a class of the user's. Only what they name or have installed is imported, never what a stored file names."""

import sys
from collections.abc import Iterator
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from .errors import UserError
from .formats import digest

ENTRY_POINTS = "prvr.recipes"


def import_class(reference: str) -> type | None:
    """FILE.py:CLASS, MODULE:CLASS, or the name of an installed entry point. None if it is an unknown name."""
    place, colon, name = reference.rpartition(":")
    if not colon and reference.endswith(".py"):
        raise UserError(f"Name the class in {reference} too, as in {reference}:MyMethod.")
    if not colon:
        from importlib.metadata import entry_points  # slow to import, and --help does not need it

        return next((entry.load() for entry in entry_points(group=ENTRY_POINTS, name=reference)), None)
    module = _import_file(Path(place).expanduser()) if place.endswith(".py") else _import_module(place)
    if not isinstance(found := getattr(module, name, None), type):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        raise UserError(f"{place} has no class '{name}'. Choose from: {', '.join(own) or 'none'}.")
    return found


def imported_subclasses[Base](base: type[Base], name: str) -> list[type[Base]]:
    """Those that this program has defined or imported under a name, the latest first."""

    def below(kind: type[Base]) -> Iterator[type[Base]]:
        for child in reversed(kind.__subclasses__()):
            yield from (*below(child), child)

    return [each for each in below(base) if each.__name__ == name]


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check --recipe.")
    name = f"{path.stem}_{digest(str(path.resolve()), path.read_bytes())}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, path.resolve())
        assert spec and spec.loader
        sys.path.append(str(path.resolve().parent))  # it may import the files beside it
        sys.modules[name] = util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise UserError(f"Could not import '{name}' ({error}). Give --recipe as FILE.py:CLASS.") from None
