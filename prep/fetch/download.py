"""Fetch a file so that a broken connection loses nothing, and unpack an archive safely."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfileobj
from typing import IO
from urllib.parse import urlsplit

import requests

from ...common.console import progress, say
from ...common.errors import UserError
from ...common.files import atomic

TIMEOUT_SECONDS = 60
MEGABYTE = 1_000_000
UNCOMPRESSED = {"Accept-Encoding": "identity"}  # ranges and lengths must count the file's own bytes


def file_name(url: str) -> str:
    return Path(urlsplit(url).path).name


def is_archive(path: Path) -> bool:
    return path.name.endswith((".zip", ".tar", ".tar.gz"))


def remote_size(url: str) -> int | None:
    try:
        response = requests.head(url, headers=UNCOMPRESSED, timeout=TIMEOUT_SECONDS, allow_redirects=True)
    except requests.RequestException:
        return None
    return int(response.headers.get("Content-Length", 0)) or None if response.ok else None


def download(url: str, folder: Path) -> Path:
    """The file in `folder`, fetched or continued unless it is there."""
    target = folder / file_name(url)
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    say(f"Downloading {url}")
    try:
        _fetch(url, target)
    except requests.RequestException as error:
        cause = str(error) if isinstance(error, requests.HTTPError) else "the connection failed or broke"
        raise UserError(
            f"Could not download {url}: {cause}. Run the same command to continue, "
            f"or fetch the file by hand and save it as {target}."
        ) from None
    return target


def _fetch(url: str, target: Path) -> None:
    part, version = (target.with_name(f".{target.name}.{suffix}") for suffix in ("download", "version"))
    headers = dict(UNCOMPRESSED)
    if part.exists() and version.exists() and part.stat().st_size > 1:
        # Asking for the last byte again keeps the range valid when everything is here already.
        headers |= {"Range": f"bytes={part.stat().st_size - 1}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise requests.HTTPError("the server sent a web page in its place")
        have = part.stat().st_size - 1 if response.status_code == requests.codes.partial_content else 0
        total = (have + int(response.headers.get("Content-Length", 0))) // MEGABYTE
        with (
            part.open("ab") as file,
            progress(f"{target.name}, MB", total or None, have // MEGABYTE) as advance,
        ):
            file.truncate(have)
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            for chunk in response.iter_content(MEGABYTE):
                file.write(chunk)
                advance(1)
    with part.open("rb") as file:
        if file.read(100).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            part.unlink()
            raise requests.HTTPError("the server sent a web page in its place")
    part.replace(target)
    version.unlink()


def unpack(archive: Path, folder: Path) -> None:
    """Write an archive's plain files under `folder`, but for those already there."""
    try:
        with progress(f"Unpacking {archive.name}", None) as advance:
            for name, content in _files(archive):
                target = folder / name
                if Path(name).is_absolute() or ".." in Path(name).parts:
                    raise tarfile.TarError(f"its member '{name}' leads out of the folder")
                if not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with atomic(target) as scratch, scratch.open("wb") as file:
                        copyfileobj(content, file)
                advance(1)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"Could not unpack {archive}: {error}. Delete it to download it again, "
            f"or put its files in {folder} by hand."
        ) from None


def _files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((item.filename, zipped.open(item)) for item in zipped.infolist() if not item.is_dir())
    else:
        with tarfile.open(archive, "r|*") as tar:
            yield from ((item.name, file) for item in tar if item.isfile() and (file := tar.extractfile(item)))
