"""Commands in processes of their own. Each is forked from one that has done the slow imports, and nothing else."""

import multiprocessing
from pathlib import Path
from subprocess import CompletedProcess

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    ["peft", "torch.utils.tensorboard", "prvr.train.job", "prvr.search.library", "prvr.prep.job"]
)

CHILD = """
import importlib, os, sys

os.chdir(folder)
sys.stdout, sys.stderr = (open(name, "w", buffering=1) for name in ("printed.txt", "said.txt"))
exec(first)
sys.argv = words
importlib.import_module(f"prvr.{words[0].removeprefix('prvr-')}.cli").main()
"""


def start_command(line, *more, first=""):
    """The code in `first` runs before it. Its output goes to printed.txt, and its messages to said.txt."""
    names = {"words": [*line.split(), *map(str, more)], "first": first, "folder": Path.cwd()}
    child = forks.Process(target=exec, args=(CHILD, names))
    child.start()
    return child


def in_new_process(line, *more):
    (child := start_command(line, *more)).join()
    return CompletedProcess(line, child.exitcode, Path("printed.txt").read_text(), Path("said.txt").read_text())
