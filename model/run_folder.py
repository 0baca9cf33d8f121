"""Read a run folder: what was trained, on which shards, and its adapters."""

import json
import textwrap
from pathlib import Path

from ..common.errors import Damaged, UserError, listing
from ..common.files import follow
from ..common.formats import Format, Json
from ..common.remote import HUB, on_hub
from .adapter import Adapter
from .tensors import own_header

FORMAT = Format("prvr run", 1, keys=("recipe", "settings", "fingerprints", "validation"))
INFO, BEST, LAST = "run.json", "best.safetensors", "last.safetensors"
RESUME, METRICS = "resume.safetensors", "metrics.jsonl"
SHARED = "adapter.safetensors"  # in a repository on the hub
RUNS = Path("runs")


def read_run(folder: Path) -> Json | None:
    path = folder / INFO
    return FORMAT.loads(path.read_bytes(), path) if path.exists() else None


def load_adapter(run: str | Path, backbone: str | None = None) -> Adapter:
    """A run folder's best adapter, or the one in a file or on the hub. ITA's authors' files name no `backbone`."""
    if on_hub(run):
        path = _download(str(run))
        return Adapter.loads(path.read_bytes(), Path(run))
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


def _download(run: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, _, revision = run.removeprefix(HUB).partition("@")
    try:
        return Path(hf_hub_download(repository, SHARED, revision=revision or None))
    except Exception as error:  # it has kinds of its own, and lets those of its HTTP client through
        raise UserError(
            f"Could not get {SHARED} from {run}: {textwrap.shorten(str(error), 200)} Check the name and the network. "
            "The repository must hold what prvr-cache export --format adapter writes."
        ) from None


def read_metrics(folder: Path) -> list[Json]:
    """The baseline's metrics if there are any, then each epoch's from 0."""
    path = folder / METRICS
    try:
        lines = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        return [dict(line) for line in lines]
    except ValueError, TypeError:
        raise Damaged(f"{path} is damaged. Run its prvr-train command, which restores it from {RESUME}.") from None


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
