"""Reading text, and writing so that a kill or a full disk never leaves half a file."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import UserError
from .formats import Format, Json
from .remote import is_remote, on_hub

MAX_TEXT_BYTES, MAX_LINE_CHARACTERS = 256_000_000, 1_000_000


def refuse_if_huge(path: Path) -> None:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over {MAX_TEXT_BYTES // 10**6} MB. Check that it is the right file, or split it.")


def read_text(path: Path) -> str:
    refuse_if_huge(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8')."
        ) from None


def read_lines(path: Path) -> list[str]:
    """With their ends. Not str.splitlines, which also cuts at separators that JSON strings may hold."""
    lines = re.findall(r".*\n|.+", read_text(path))
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters. Put one query on a line.")
    return lines


def through_link(path: Path) -> Path:
    """The file that a symbolic link leads to, beside which its scratch and lock files belong."""
    if not path.is_symlink():
        return path
    if not (target := path.resolve()).parent.is_dir():
        raise UserError(f"{path} is a link to {target}, whose folder is not there. Mount it, or remove the link.")
    return target


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` if the block ends well. A link stays, and is written through."""
    target = through_link(path)
    scratch = target.with_name(f".{target.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Empty, also after a kill, and gone afterwards. The caller holds the lock on the output that it is for."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def read_note(path: Path) -> Json:
    """A note only saves work, so one that is lost or damaged is empty."""
    try:
        note = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return note if isinstance(note, dict) else {}


def write_note(path: Path, note: Json) -> None:
    write_atomic(path, json.dumps(note))


def write_result(path: Path, content: bytes, signature: str) -> None:
    """Write a plot, page or table. An earlier one, known by its `signature`, is replaced; other files are not."""
    if path.exists() and (path.is_dir() or signature.encode() not in path.read_bytes()):
        raise UserError(f"{path} exists, and this command did not make it. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, content)


@contextmanager
def exclusive(output: Path, patience: float = 2) -> Iterator[None]:
    """Be the only writer of a file or folder. A kill frees the lock, within moments if there were workers."""
    target = through_link(output).resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise UserError(f"Another command is writing {output}. Wait for it, or choose another output.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that nobody locks a file on its way out
            Path(lock.lock_file).unlink()
        lock.release()


def claim_folder(folder: Path, marker: str, kind: Format, proof: str | None = None) -> None:
    """Make an output folder, unless it holds files that are not shown to be ours.

    They are if the file `marker` begins as one of its `kind`; or, should that be lost, if `proof` is there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    marked = (folder / marker).is_file() and kind.begins((folder / marker).read_bytes())
    if not (marked or (proof and (folder / proof).exists())) and any(folder.glob("[!.]*")):
        raise UserError(f"{folder} holds other files, and no {marker} of prvr's. Choose a new or empty folder.")


def link(target: Path | str, origin: Path) -> list[str]:
    """Ways from the folder `origin` to `target`: one survives moving both, the other moving `origin`."""
    if isinstance(target, str) or on_hub(target):  # an address
        return [str(target)]
    return [os.path.relpath(target.resolve(), origin.resolve()), str(target.resolve())]


def follow(ways: list[str], origin: Path) -> Path | str:
    """The first way of a `link` that still leads somewhere, as short as it can be shown."""
    if is_remote(ways[0]) or on_hub(ways[0]):
        return ways[0]
    paths = [(origin / way).resolve() for way in ways]
    path = next((path for path in paths if path.exists()), paths[-1])
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
