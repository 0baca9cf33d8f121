"""Read a run folder: what was trained, on which shards, and its adapters."""

from pathlib import Path

from ..common.errors import UserError, listing
from ..common.files import follow
from ..common.formats import Format, Json
from .adapter import Adapter
from .tensors import own_header

FORMAT = Format("prvr run", 1, keys=("recipe", "settings", "fingerprints", "validation"))
INFO, BEST, LAST = "run.json", "best.safetensors", "last.safetensors"
RUNS = Path("runs")


def read_run(folder: Path) -> Json | None:
    path = folder / INFO
    return FORMAT.loads(path.read_bytes(), path) if path.exists() else None


def load_adapter(run: str | Path, backbone: str | None = None) -> Adapter:
    """A run folder's best adapter, or the one in a file. ITA's authors' files do not name their `backbone`."""
    run = Path(run)
    path = run / BEST if run.is_dir() else run
    if not path.is_file():
        if (run / INFO).exists():
            raise UserError(f"{run} has not finished an epoch yet. Run its prvr-train command to continue it.")
        raise UserError(f"{run} is neither a run folder nor an adapter. Make one with prvr-train.")
    if own_header(content := path.read_bytes()) or (path.parent / INFO).exists():
        return Adapter.loads(content, path)
    from .authors import load_authors_adapter

    return load_authors_adapter(path, backbone)


def shards_of(run: Path) -> Path | str | None:
    """The dataset that a run was trained on, or that its features were made from, if it is at hand."""
    return _at_hand(run, "shards") or _at_hand(run, "features_shards")


def features_of(run: Path) -> Path | None:
    """The cache that a run on features was validated on, if it is at hand."""
    return Path(place) if (place := _at_hand(run, "features")) else None


def _at_hand(run: Path, name: str) -> Path | str | None:
    folder = run if run.is_dir() else run.parent
    info = read_run(folder)
    place = follow(info[name], folder) if info and info.get(name) else None
    return place if isinstance(place, str) or (place and place.exists()) else None


def only_run() -> Path:
    runs = sorted(
        path.parent for path in RUNS.glob(f"*/{INFO}") if "backbone" in (read_run(path.parent) or {}).get("spec", {})
    )
    if not runs:
        raise UserError(f"There is no such cache, and no run under {RUNS}/. Pass --run, or --shards for plain CLIP.")
    if len(runs) > 1:
        raise UserError(
            f"There is no such cache yet. Choose the model to build it from with --run:\n{listing(runs, 30)}"
        )
    return runs[0]
