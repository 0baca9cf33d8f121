"""torchrun --nproc-per-node N -m prvr.train ..."""

from .cli import main

main()
