"""prvr-train"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..cache.options import Backbone, Device, Precision
from ..common.cli import new_app, run
from ..common.console import show
from ..common.errors import UserError
from .config import parse_assignment, read_config
from .presets import ABLATIONS

app = new_app()


@app.command(no_args_is_help=True)
def train(
    shards: Annotated[Path, Option(help="A dataset folder from prvr-prep.")],
    out: Annotated[Path | None, Option(help="The run folder. [default: runs/NAME]")] = None,
    recipe: Annotated[str | None, Option(help="The method: ita.")] = None,
    preset: Annotated[str | None, Option(help="paper, authors or small. [default: paper]")] = None,
    backbone: Backbone = None,
    epochs: Annotated[int | None, Option(help="[default: the paper's]")] = None,
    batch_size: Annotated[int | None, Option(help="Videos a step. [default: the paper's]")] = None,
    lr: Annotated[float | None, Option(help="[default: the paper's for the dataset]")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings. Options win over it.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting; can be repeated.")
    ] = None,
    ablation: Annotated[str | None, Option("--ablate", help=f"Train and compare: {', '.join(ABLATIONS)}.")] = None,
    print_commands: Annotated[
        bool, Option("--print-commands", help="With --ablate: only print a command a cell.")
    ] = False,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Adapt CLIP to a dataset. The same command continues an interrupted run."""
    flags = {"recipe": recipe, "preset": preset, "backbone": backbone, "epochs": epochs, "batch_size": batch_size}
    settings = read_config(config) if config else {}
    settings |= {name: value for name, value in (flags | {"lr": lr, "seed": seed}).items() if value is not None}
    for assignment in assignments or []:
        settings |= parse_assignment(assignment)
    if misplaced := settings.keys() & {"shards", "out", "device", "precision", "loss", "name"}:
        raise UserError(f"'{min(misplaced)}' is not a setting. See prvr-train --help.")
    if print_commands and not ablation:
        raise UserError("--print-commands goes with --ablate.")

    from ..eval.tables import comparison_table
    from .ablations import ablate, ablation_commands
    from .job import train
    from .summary import summary_table

    if ablation and print_commands:
        show("\n".join(ablation_commands(ablation, shards, out, settings, device=device, precision=precision)))
    elif ablation:
        comparison_table(ablate(ablation, shards, out, device=device, precision=precision, **settings)).show()
    else:
        summary_table(train(shards, out, device=device, precision=precision, **settings)).show()


def main() -> None:
    run(app)
