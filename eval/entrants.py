"""What `compare` takes, caches and files of predictions, and which of them are seeds of one model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..cache.build import CacheOrPath, as_cache
from ..cache.contents import Cache
from ..cache.provenance import caveats, describe_model
from ..common.backbones import short_name
from ..common.errors import UserError
from ..common.formats import Json, digest
from ..model.identity import model_fingerprint
from .predicted import SUFFIXES, Predictions, read_predictions
from .truth import Truth

Sources = Sequence[CacheOrPath] | Mapping[str, Sequence[CacheOrPath]]


@dataclass(frozen=True)
class Entrant:
    source: Cache | Predictions
    truth: Truth
    path: Path | None

    @property
    def model(self) -> str:
        return describe_model(self.source) if isinstance(self.source, Cache) else str(self.path)

    @property
    def notes(self) -> list[str]:
        return caveats(self.source) if isinstance(self.source, Cache) else self.source.notes()

    @property
    def origin(self) -> Json:
        return self.source.adapter.origin if isinstance(self.source, Cache) else {}

    @property
    def frames(self) -> int | None:
        return self.source.clips.times.shape[1] if isinstance(self.source, Cache) else None

    @property
    def sample(self) -> tuple[str, int | None]:
        return self.truth.key, self.origin.get("seed")

    def identity(self) -> str:
        """Tells apart those that are independent samples."""
        if not isinstance(cache := self.source, Cache):
            return digest(self.sample, Path(self.path or "").read_bytes())
        return digest(self.sample, model_fingerprint(cache.adapter), cache.adapter.weights, cache.clips.times.shape)

    def exact_identity(self) -> str:
        return digest(self.identity(), isinstance(self.source, Cache) and self.source.about.precision)


Models = dict[str, list[Entrant]]


def named_sources(sources: Sources) -> list[tuple[str, CacheOrPath]]:
    """Each with the name that it was given, as a key or as NAME=PATH, if any."""
    if isinstance(sources, str | Path) or not sources:
        raise UserError("Give a list of caches, or each model's name with its list.")
    if isinstance(sources, Mapping):
        return [(name, source) for name, some in sources.items() for source in some]
    return list(map(_with_name, sources))


def _with_name(source: CacheOrPath) -> tuple[str, CacheOrPath]:
    if isinstance(source, Cache) or Path(source).exists():
        return "", source
    name, _, path = str(source).rpartition("=")
    return name, path


def gather(sources: Sources, truths: Sequence[Truth] = ()) -> Models:
    """In the order given. Runs that differ only in seed or dataset are one model, unless names say otherwise."""
    named = named_sources(sources)
    opened = [source if _is_predictions(source) else as_cache(source) for _, source in named]
    truths = truths or [Truth.of_cache(each) for each in opened if isinstance(each, Cache)]
    entrants = [
        Entrant(each, Truth.of_cache(each), each.path) if isinstance(each, Cache) else _read(Path(each), truths)
        for each in opened
    ]
    models: defaultdict[str, list[Entrant]] = defaultdict(list)
    for (name, _), entrant, usual in zip(named, entrants, short_labels(entrants)):
        label = name or usual
        # The same seed on the same gallery is no second sample of one model: it is another model.
        if not name and entrant.sample in [each.sample for each in models[label]]:
            _refuse_repeats([*models[label], entrant], Entrant.exact_identity)
            label = f"{label} ({entrant.path})"
        models[label].append(entrant)
    for label, seeds in models.items():
        _refuse_repeats(seeds, Entrant.identity)
        if len({(each.truth.key, each.frames) for each in seeds}) > len({each.truth.key for each in seeds}):
            raise UserError(f"The caches of '{label}' differ in their frames a clip. Name each model: NAME=PATH.")
    return models


def short_labels(entrants: Sequence[Entrant]) -> list[str]:
    """A run's name; or else its recipe, and those of its settings that not all the runs share."""
    settings = [_settings(each.origin) for each in entrants if each.origin]
    shared = set.intersection(*map(set, settings)) if settings else set()

    def label(entrant: Entrant) -> str:
        if not isinstance(entrant.source, Cache):
            return Path(entrant.path or "").stem
        if not (origin := entrant.origin):
            return short_name(entrant.source.adapter.spec.backbone) if not entrant.source.about.run else entrant.model
        words = [origin.get("name") or origin["recipe"]]
        words += [] if origin.get("name") else [word for word in _settings(origin) if word not in shared]
        elsewhere = origin["dataset"] != entrant.truth.described["dataset"]
        return " ".join(words + [f"trained on {origin['dataset']}"] * elsewhere)

    return list(map(label, entrants))


def _settings(origin: Json) -> list[str]:
    """What prvr chose for a small collection depends on its size, and is still one method."""
    chosen = origin.get("chosen", [])
    changes = {name: value for name, value in origin["changes"].items() if name not in chosen}
    changes |= {name: short_name(changes[name]) for name in ("backbone", "features") if name in changes}
    return [f"{name}={value}".replace(" ", "") for name, value in changes.items()] + ["small"] * bool(chosen)


def _is_predictions(source: CacheOrPath) -> bool:
    return not isinstance(source, Cache) and Path(source).suffix.lower() in SUFFIXES


def _read(path: Path, truths: Sequence[Truth]) -> Entrant:
    """Against the one split whose ids it has."""
    fitting, refusals = [], []
    for truth in {each.key: each for each in truths}.values():
        try:
            fitting.append(Entrant(read_predictions(path, truth), truth, path))
        except UserError as refusal:
            refusals.append(refusal)
    if len(fitting) == 1:
        return fitting[0]
    if refusals and not fitting:
        raise min(refusals, key=lambda each: str(each).count("\n"))  # the split that it comes closest to
    raise UserError(f"Say which dataset {path} is of, with --shards.")


def _refuse_repeats(entrants: Sequence[Entrant], identity: Callable[[Entrant], str]) -> None:
    earlier: dict[str, Entrant] = {}
    for entrant in entrants if len(entrants) > 1 else ():
        if (key := identity(entrant)) in earlier:
            raise UserError(
                f"{earlier[key].path} and {entrant.path} are one model on the same videos, not two seeds. Give it once."
            )
        earlier[key] = entrant
