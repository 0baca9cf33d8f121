"""Read ranges of files in a folder, on disk or in object storage."""

import time
from collections.abc import Callable
from pathlib import Path

from .errors import UserError
from .extras import need

HUB = "hf-hub:"
RETRY_SECONDS = (0.5, 2, 8, 20)

ReadBytes = Callable[[str, int, int | None], bytes]  # name, offset, size (None: to the end)


def is_remote(place: str | Path) -> bool:
    return isinstance(place, str) and "://" in place


def on_hub(place: str | Path | None) -> bool:
    return str(place).startswith(HUB)


def byte_reader(folder: str | Path) -> ReadBytes:
    if isinstance(folder, Path):

        def read_local(name: str, offset: int, size: int | None) -> bytes:
            with (folder / name).open("rb") as file:
                file.seek(offset)
                return file.read(size)

        return read_local

    scheme = folder.partition("://")[0]
    if scheme not in ("s3", "http", "https"):
        raise UserError(f"prvr cannot read {folder}. Give a folder, or an s3:// or https:// address.")
    need("s3fs" if scheme == "s3" else "aiohttp", "remote")
    storage, root = need("fsspec", "remote").url_to_fs(folder)

    def read_remote(name: str, offset: int, size: int | None) -> bytes:
        span = {} if size is None else {"start": offset, "end": offset + size}
        for pause in (*RETRY_SECONDS, None):
            try:
                return storage.cat_file(f"{root}/{name}", **span)
            except FileNotFoundError:
                raise
            except Exception as error:  # each store has its own kinds
                if pause is None or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                    raise UserError(
                        f"Could not read {folder}/{name}: {error}. Check the connection, your access and that "
                        "the file is whole, then run the same command."
                    ) from None
                time.sleep(pause)
        raise AssertionError

    return read_remote
