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
    name: Annotated[str | None, Option(help="What tables call the run, and without --out its folder.")] = None,
    recipe: Annotated[
        str | None,
        Option(help="ita, srl-clip, ms-sl, situations, captions or FILE.py:CLASS. [default: what suits the data]"),
    ] = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start from this run.")] = None,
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
    grid: Annotated[
        Path | None, Option("--experiment", help="Train and compare a TOML file's methods, datasets and seeds.")
    ] = None,
    ablation: Annotated[str | None, Option("--ablate", help="One of ITA's experiments, such as topk.")] = None,
    print_commands: Annotated[
        bool, Option("--print-commands", help="Only print a command for each cell of an experiment.")
    ] = False,
    wandb: Annotated[str | None, Option(metavar="PROJECT", help="Also send the curves to Weights & Biases.")] = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Adapt CLIP to a dataset. The same command continues an interrupted run."""
    flags = {"recipe": recipe, "preset": preset, "backbone": backbone, "epochs": epochs, "batch_size": batch_size}
    settings = read_config(config) if config else {}
    settings |= {
        key: value for key, value in (flags | {"lr": lr, "seed": seed, "init": init}).items() if value is not None
    }
    for assignment in assignments or []:
        settings |= parse_assignment(assignment)
    if misplaced := settings.keys() & {
        "shards",
        "out",
        "device",
        "precision",
        "loss",
        "name",
        "wandb",
        "cache",
        "val_cache",
    }:
        raise UserError(f"'{min(misplaced)}' is not a setting. See prvr-train --help.")
    if print_commands and not (ablation or grid):
        raise UserError("--print-commands goes with --experiment or --ablate.")
    if (ablation or grid) and ((ablation and grid) or name or cache or val_cache or "RANK" in os.environ):
        raise UserError(
            "An experiment runs alone, in one process, and names its own runs and caches. --print-commands spreads it "
            "over a job array."
        )
    if ablation and len(shards or []) != 1:
        raise UserError("--ablate takes one --shards.")

    from .ablations import ablate, ablation_cells
    from .experiments import cell_commands, experiment, experiment_cells
    from .job import train
    from .summary import summary_table

    where: dict[str, Any] = {"device": device, "precision": precision, "wandb": wandb}
    if grid and print_commands:
        show("\n".join(cell_commands(experiment_cells(grid, out, shards or (), settings), **where)))
    elif grid:
        experiment(grid, out, shards or (), **where, **settings).tables[0].show()
    elif shards and ablation and print_commands:
        show("\n".join(cell_commands(ablation_cells(ablation, shards[0], out, settings), **where)))
    elif shards and ablation:
        ablate(ablation, shards[0], out, **where, **settings).tables[0].show()
    else:
        folder = train(shards, out, cache=cache, val_cache=val_cache, name=name, **where, **settings)
        if os.environ.get("RANK", "0") == "0":  # under torchrun, every process gets here
            summary_table(folder).show()


def main() -> None:
    run(app)
