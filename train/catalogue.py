"""Which recipe a name means."""

from typing import Any

from ..common.errors import UserError
from ..common.user_code import import_class, imported_subclasses
from ..model.method import Method
from .recipe import Recipe
from .recipes.captions import Captions
from .recipes.features import OnFeatures
from .recipes.ita import ITA
from .recipes.ms_sl import MSSLRecipe
from .recipes.situations import Situations
from .recipes.srl import SRLCLIP

BUILT_IN: dict[str, type[Recipe]] = {recipe.name: recipe for recipe in (ITA, SRLCLIP, Situations, MSSLRecipe, Captions)}
CARRIERS: list[type[Recipe]] = [ITA, OnFeatures]  # of a user's method


def choose_recipe(named: Any, data: Any, on_caches: bool) -> tuple[type[Recipe], type[Method] | None]:
    """`named` is a built-in's name, a reference to the user's class, that class, or None for what suits the data."""
    if named is None:
        return next(
            each for each in BUILT_IN.values() if each.on_caches == on_caches and each.is_default_for(data)
        ), None
    kind = BUILT_IN.get(named) or import_class(named) if isinstance(named, str) else named
    if isinstance(kind, type) and issubclass(kind, Method):
        return next(each for each in CARRIERS if each.on_caches == on_caches), kind
    if not (isinstance(kind, type) and issubclass(kind, Recipe)):
        raise UserError(
            f"There is no recipe '{named}'. Choose from {', '.join(BUILT_IN)}, or name a subclass of prvr.train.Method "
            "or Recipe as FILE.py:CLASS."
        )
    if kind.on_caches != on_caches:
        wanted = "caches. Pass --cache and --val-cache" if kind.on_caches else "shards. Pass --shards"
        raise UserError(f"{kind.name} trains on {wanted}.")
    return kind, None


def needs_caches(named: Any) -> bool:
    kind = BUILT_IN.get(named) or import_class(named) if isinstance(named, str) else named
    return getattr(kind, "on_caches", False)


def recipe_of_run(name: str) -> type[Recipe]:
    """For its table. A method has that of its carriers."""
    return BUILT_IN.get(name) or next(iter(imported_subclasses(Recipe, name)), Recipe)
