"""prvr-train"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..cache.options import Backbone, Device, Precision
from ..common.cli import new_app, run
from ..common.console import show
from ..common.errors import UserError
from .config import parse_assignment, read_config

app = new_app()


@app.command(no_args_is_help=True)
def train(
    shards: Annotated[
        list[str] | None, Option(metavar="PATH", help="A dataset folder or address. Repeat it for joint srl-clip.")
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder. [default: runs/NAME]")] = None,
    recipe: Annotated[
        str | None,
        Option(help="ita, srl-clip, situations, or your own as FILE.py:CLASS. [default: what suits the data]"),
    ] = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Train on top of this SRL-CLIP run.")] = None,
    cache: Annotated[Path | None, Option(help="Features to train on, in place of shards.")] = None,
    val_cache: Annotated[Path | None, Option(help="Features to validate on.")] = None,
    preset: Annotated[str | None, Option(help="paper, authors or small. [default: what suits the data]")] = None,
    backbone: Backbone = None,
    epochs: Annotated[int | None, Option(help="[default: the paper's]")] = None,
    batch_size: Annotated[int | None, Option(help="Videos a step. [default: the paper's]")] = None,
    lr: Annotated[float | None, Option(help="[default: the paper's for the dataset]")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings. Options win over it.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting; can be repeated.")
    ] = None,
    ablation: Annotated[
        str | None, Option("--ablate", help="Train and compare one of the recipe's sets, such as topk.")
    ] = None,
    print_commands: Annotated[
        bool, Option("--print-commands", help="With --ablate: only print a command a cell.")
    ] = False,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Adapt CLIP to a dataset. The same command continues an interrupted run."""
    flags = {"recipe": recipe, "preset": preset, "backbone": backbone, "epochs": epochs, "batch_size": batch_size}
    settings = read_config(config) if config else {}
    settings |= {
        name: value for name, value in (flags | {"lr": lr, "seed": seed, "init": init}).items() if value is not None
    }
    for assignment in assignments or []:
        settings |= parse_assignment(assignment)
    if misplaced := settings.keys() & {"shards", "out", "device", "precision", "loss", "name", "cache", "val_cache"}:
        raise UserError(f"'{min(misplaced)}' is not a setting. See prvr-train --help.")
    if print_commands and not ablation:
        raise UserError("--print-commands goes with --ablate.")
    leads = os.environ.get("RANK", "0") == "0"  # under torchrun, every process gets here
    if ablation and (len(shards or []) != 1 or "RANK" in os.environ):
        raise UserError("--ablate takes one --shards, in one process. --print-commands spreads it over a job array.")

    from ..eval.tables import comparison_table
    from .ablations import ablate, ablation_commands
    from .job import train
    from .summary import summary_table

    where: dict[str, Any] = {"device": device, "precision": precision}
    if shards and ablation and print_commands:
        show("\n".join(ablation_commands(ablation, shards[0], out, settings, **where)))
    elif shards and ablation:
        comparison_table(ablate(ablation, shards[0], out, **where, **settings)).show()
    elif (folder := train(shards, out, cache=cache, val_cache=val_cache, **where, **settings)) and leads:
        summary_table(folder).show()


def main() -> None:
    run(app)
