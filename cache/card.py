"""The model card that goes with an exported model, in the form that Hugging Face shows."""

from pathlib import Path

from ..common.backbones import short_name
from ..model.adapter import Adapter
from ..model.run_folder import read_metrics, read_run

USES = {
    "adapter": "```sh\nprvr-search index ~/videos --run hf-hub:ORG/REPO\n"
    "prvr-eval retrieval --shards shards/NAME --run hf-hub:ORG/REPO\n```",
    "open-clip": '```python\nmodel, _, transform = open_clip.create_model_and_transforms("hf-hub:ORG/REPO")\n```',
    "peft": '```python\nmodel = peft.PeftModel.from_pretrained(open_clip_model, "ORG/REPO")\n```',
}
LIBRARIES = {"adapter": "prvr", "open-clip": "open_clip", "peft": "peft"}


def model_card(adapter: Adapter, run: Path, form: str) -> str:
    """It is meant to be published, so it names no path of this machine."""
    origin, spec = adapter.origin, adapter.spec
    backbone = short_name(spec.backbone)
    changes = {name: value for name, value in origin.get("changes", {}).items() if name not in ("backbone", "features")}
    facts = {
        "Backbone": backbone,
        "Method": origin.get("recipe", "ita"),
        "Trained on": origin.get("dataset", "not recorded"),
        "Epoch": f"{origin['epoch']} of {origin['epochs']}" if "epoch" in origin else "not recorded",
        "Frames a clip": spec.frames or "any",
        "Score": spec.scoring,
        "Settings other than the defaults": ", ".join(f"`{name} = {value}`" for name, value in changes.items())
        or "none",
    }
    lines = [f"---\nlibrary_name: {LIBRARIES[form]}\ntags: [prvr, clip, text-to-video-retrieval]\n---\n"]
    lines += [f"# {origin.get('name') or facts['Method']} on {backbone}\n"]
    lines += ["A model for finding videos, and moments in them, by a sentence. It was trained with prvr.\n"]
    lines += ["| | |\n|---|---|", *(f"| {name} | {value} |" for name, value in facts.items())]
    lines += [f"\n## Use\nWrite this repository's name for ORG/REPO.\n\n{USES[form]}"]
    if method := spec.method:
        lines += [f"\nIt needs the class `{method.name}`, which is not in this repository. Name it with `--recipe`."]
    lines += _results(adapter, run if run.is_dir() else run.parent, whole=form == "adapter")
    lines += ["\n## Licence\nThe terms of the backbone and of the training data apply to it.\n"]
    return "\n".join(lines)


def _results(adapter: Adapter, folder: Path, whole: bool) -> list[str]:
    if not ((run := read_run(folder)) and (metrics := read_metrics(folder))):
        return []
    labels = {None: "Plain backbone", adapter.epoch: "This run"}
    rows = {labels[line.get("epoch")]: line for line in metrics if line.get("epoch") in labels}
    names, data = ["R@1", "R@5", "R@10", "R@100", "SumR"], run["validation"]
    table = [f"| {label} | {' | '.join(f'{row[name]:.1f}' for name in names)} |" for label, row in rows.items()]
    about = f"On {data['dataset']} ({data['protocol']}), with {data['videos']:,} of {data['expected_videos']:,} videos."
    about += " The epoch was picked on that split." * ("picked_on" in adapter.origin)
    about += " They are the whole run's, of which this form may leave parts out." * (not whole)
    return [f"\n## Results\n{about}\n", f"| | {' | '.join(names)} |", "|---|" + "---:|" * len(names), *table]
