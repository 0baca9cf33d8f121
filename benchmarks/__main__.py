"""python -m benchmarks [STAGE ...]: print a Markdown table of each stage beside its peer."""

import argparse
import os
from importlib import import_module
from pathlib import Path

import torch

from .inputs import Inputs

STAGES = [
    "startup",
    "packing",
    "feeding",
    "ita_step",
    "srl_step",
    "ms_sl",
    "scoring",
    "importing",
    "indexing",
    "searching",
    "lasting",
    "words",
    "scaling",
    "growth",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)}; by default all")
parser.add_argument("--work", type=Path, default=Path("build/bench"), help="where inputs are made and kept")
parser.add_argument("--data", type=Path, help="the tests' real data (docs/development.md), in place of generated")
options = parser.parse_args()
if unknown := set(options.stages) - set(STAGES):
    parser.error(f"there is no stage {min(unknown)}")

gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
cores = f"{len(os.sched_getaffinity(0))} cores ({torch.backends.cpu.get_cpu_capability()})"
print(f"{cores}, {gpu}, torch {torch.__version__}")
print("\n| Stage | prvr | Beside | Its time | Ratio | Note |\n|---|---:|---|---:|---:|---|")
for stage in options.stages or STAGES:
    inputs = Inputs(options.work.resolve(), options.data)
    for row in import_module(f"benchmarks.{stage}").run(inputs):
        print(row, flush=True)
