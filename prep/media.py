"""Get a dataset's videos: use what is on disk, download what is public, explain what is gated."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from ..common.console import agreed, say
from ..common.errors import UserError
from ..common.files import exclusive
from ..manifests.benchmarks import Benchmark
from ..manifests.manifest import Manifest
from .fetch.download import download, file_name, remote_size, unpack
from .fetch.youtube import fetch_clips
from .finding import find_media
from .frame_archive import find_archive
from .output import Output


@dataclass(frozen=True)
class Found:
    root: Path
    media: dict[str, Path]  # by video id
    archive: list[Path]  # the parts of an archive of frames, if there is one
    causes: dict[str, str]  # what is known of why some are missing


def get_media(benchmark: Benchmark, root: Path, manifest: Manifest, output: Output, download: bool, yes: bool) -> Found:
    ids, packed = list(dict.fromkeys(manifest.videos["video_id"])), {video_id for _, video_id in output.packed}
    media, causes = find_media(root, ids, benchmark.id_prefix), {}
    if download and (lacking := [name for name in ids if name not in media and name not in packed]):
        if benchmark.videos.youtube:
            causes = fetch_clips(benchmark.videos, lacking, root, yes)
        if benchmark.videos.youtube or download_videos(benchmark, root, yes, any_found=bool(media or packed)):
            media = find_media(root, ids, benchmark.id_prefix)
    found = Found(root, media, find_archive(root), causes)
    if not (media or found.archive or causes or packed):
        manifest.show_summary()
        raise UserError(f"The manifests are in {output.folder}. {where_to_get_videos(benchmark, root)}")
    return found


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
    if not agreed("Download them?", yes):
        raise UserError(f"There are no videos in {folder}. Pass --yes to download them, or --videos DIR.")


def where_to_get_videos(benchmark: Benchmark, folder: Path) -> str:
    if benchmark.videos.form:
        return (
            f"The {benchmark.title} videos are gated: apply at {benchmark.videos.form}\n"
            f"Unpack them anywhere under {folder} (as in {benchmark.videos.layout}), or pass --videos DIR. "
            "Then run the same command."
        )
    fetch = ", or --yes to fetch them from YouTube" if benchmark.videos.youtube else ""
    return f"None of the annotated videos is under {folder}. Put them there, or pass --videos DIR{fetch}."
