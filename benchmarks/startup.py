"""How soon each command answers --help."""

from collections.abc import Iterator
from importlib.metadata import distribution

from .inputs import Inputs
from .measure import Row, command


def run(inputs: Inputs) -> Iterator[Row]:
    for script in sorted(distribution("prvr").entry_points.names):
        yield Row(f"{script} --help", sorted(command(script, "--help")[0] for _ in range(5))[2])
