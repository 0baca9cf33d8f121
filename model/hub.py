"""Load a model through transformers."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..common.errors import UserError


@contextmanager
def from_transformers(name: str) -> Iterator[Any]:
    """Yields the library, kept quiet. `name` is the model's on Hugging Face, or its folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"Could not load {name}: {textwrap.shorten(str(error), 200)} Check the name and the network. "
            "For a machine that is offline, download it on one that shares its $HF_HOME."
        ) from None
