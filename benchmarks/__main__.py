"""python -m benchmarks [STAGE ...]: print a Markdown table of each stage beside its peer."""

import argparse
import os
from importlib import import_module
from pathlib import Path

import torch

from prvr.common.console import say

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
inputs, rows = Inputs(options.work.resolve(), options.data), []
try:
    for stage in options.stages or STAGES:
        say(f"Timing {stage}.")
        for row in import_module(f"benchmarks.{stage}").run(inputs):
            say(str(row))
            rows.append(row)
finally:  # the table comes last, so that no message breaks it up, and also after an error or Ctrl-C
    print(f"\n{cores}, {gpu}, torch {torch.__version__}\n")
    print("| Stage | prvr | Beside | Its time | Ratio | Note |", "|---|---:|---|---:|---:|---|", *rows, sep="\n")
