"""Get a dataset's raw files: use what is on disk, download what is public, explain what is gated."""

import shutil
from pathlib import Path

from rich.filesize import decimal
from rich.prompt import Confirm

from ..common.console import messages, say
from ..common.errors import UserError
from ..common.files import exclusive
from ..manifests.benchmarks import Benchmark
from ..manifests.records import Record
from ..manifests.splits import default_splits, find_files, read_benchmark, read_custom
from .download import download, file_name, is_archive, remote_size, unpack


def gather_records(benchmark: Benchmark, location: Path, splits: list[str], fetch: bool) -> list[Record]:
    """The annotations at `location`: of the named splits, or of the usual ones that are there."""
    if not fetch and not location.exists():
        raise UserError(f"{location} does not exist. Name a file or folder with --annotations.")
    if benchmark.splits:
        if unknown := set(splits) - benchmark.splits.keys():
            raise UserError(f"{benchmark.title} has no split {min(unknown)}, only {', '.join(benchmark.splits)}.")
        wanted = splits or default_splits(benchmark)
        if fetch:
            _download_annotations(benchmark, location, wanted)
        records, notes = read_benchmark(benchmark, location, wanted), []
    else:
        records, notes = read_custom(location)
    for note in notes:
        say(f"Note: {note}.")

    present = {record.split for record in records}
    if absent := [split for split in splits if split not in present] or (
        [] if present else default_splits(benchmark)[-1:]
    ):
        source = benchmark.splits.get(absent[0])
        usual = f", as {source.files[0]}" if source else ""
        gated = f" They are gated: apply at {benchmark.videos.form}" if source and not source.urls else ""
        raise UserError(f"{location} has no {absent[0]} annotations. Add them{usual}.{gated}")
    return [record for record in records if not splits or record.split in splits]


def _download_annotations(benchmark: Benchmark, folder: Path, splits: list[str]) -> None:
    for split in splits:
        if find_files(benchmark, folder, split):
            continue
        try:
            with exclusive(folder):
                for url in benchmark.splits[split].urls:
                    if is_archive(path := download(url, folder)):
                        unpack(path, folder)
        except UserError as error:
            here = [f"--split {other}" for other in splits if find_files(benchmark, folder, other)]
            raise UserError(f"{error} {' '.join(here)} would use what is here." if here else str(error)) from None


def download_videos(benchmark: Benchmark, folder: Path, yes: bool, any_found: bool) -> bool:
    """Fetch and unpack public videos if there are none, or finish doing so. Say whether anything was done."""
    url = benchmark.videos.url
    unfinished = folder / ".unfinished-download"
    if url is None or (any_found and not unfinished.exists()):
        return False
    with exclusive(folder):
        archive = folder / file_name(url)
        if not archive.exists() and not unfinished.exists():
            _ask(benchmark, url, folder, yes)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        unpack(download(url, folder), folder)
        unfinished.unlink()
    say(f"{archive} is unpacked, and can be deleted.")
    return True


def _ask(benchmark: Benchmark, url: str, folder: Path, yes: bool) -> None:
    size = remote_size(url)
    amount = f"{decimal(size)}, and as much again unpacked" if size else "of a size that the server did not tell"
    free = decimal(shutil.disk_usage(folder.resolve().parent).free)
    say(f"The {benchmark.title} videos at {url} are {amount}. {free} are free.")
    if not agreed(yes):
        raise UserError(f"There are no videos in {folder}. Pass --yes to download them, or --videos DIR.")


def agreed(yes: bool) -> bool:
    try:
        return yes or (messages.is_terminal and Confirm.ask("Download them?", console=messages, default=False))
    except EOFError:
        return False


def where_to_get_videos(benchmark: Benchmark, folder: Path) -> str:
    if benchmark.videos.form:
        return (
            f"The {benchmark.title} videos are gated: apply at {benchmark.videos.form}\n"
            f"Unpack them anywhere under {folder} (as in {benchmark.videos.layout}), or pass --videos DIR. "
            "Then run the same command."
        )
    fetch = ", or --yes to fetch them from YouTube" if benchmark.videos.youtube else ""
    return f"None of the annotated videos is under {folder}. Put them there, or pass --videos DIR{fetch}."
