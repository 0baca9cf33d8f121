"""prvr-train"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ..cache.options import Backbone, Device, Precision
from ..common.cli import new_app, run

app = new_app()


@app.command(no_args_is_help=True)
def train(
    shards: Annotated[Path, Option(help="A dataset folder from prvr-prep.")],
    out: Annotated[Path | None, Option(help="The run folder. [default: runs/NAME]")] = None,
    recipe: Annotated[Literal["ita"], Option(help="The method.")] = "ita",
    backbone: Backbone = None,
    epochs: Annotated[int | None, Option(help="[default: the paper's]")] = None,
    batch_size: Annotated[int | None, Option(help="Videos a step. [default: the paper's]")] = None,
    lr: Annotated[float | None, Option(help="[default: the paper's for the dataset]")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Adapt CLIP to a dataset. The same command continues an interrupted run."""
    from .job import train
    from .summary import summary_table

    flags = {"backbone": backbone, "epochs": epochs, "batch_size": batch_size, "lr": lr, "seed": seed}
    settings = {name: value for name, value in flags.items() if value is not None}
    summary_table(train(shards, out, device=device, precision=precision, **settings)).show()


def main() -> None:
    run(app)
