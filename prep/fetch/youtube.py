"""Fetch clips that have no archive: download each YouTube video once, and cut its clips out."""

import json
import re
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...common.console import agreed, progress, say
from ...common.errors import Unreadable
from ...common.extras import need
from ...common.files import exclusive, write_atomic
from ...manifests.benchmarks import VideoSource
from ...video.excerpt import write_excerpt

AT_ONCE = 4
GONE_LIST = "gone.json"
GONE = re.compile("video unavailable|private video|been removed|terminated|HTTP Error 4(04|10)", re.IGNORECASE)
FOR_NOW = re.compile("try again|rate.limit", re.IGNORECASE)

Clips = dict[str, tuple[int, int]]  # video id -> its start and end in the YouTube video


class Warnings:
    """A logger for yt-dlp. Its warnings name what it lacks, so each is shown once. It raises its errors anyway."""

    def __init__(self) -> None:
        self.shown: set[str] = set()

    def warning(self, message: str) -> None:
        if (kind := re.sub(r"^\[\w+\] [\w-]+: ", "", message)) not in self.shown:
            self.shown.add(kind)
            say(f"yt-dlp: {message}")

    def debug(self, message: str) -> None:
        pass

    error = debug


WARNINGS = Warnings()


def fetch_clips(source: VideoSource, video_ids: list[str], folder: Path, yes: bool) -> dict[str, str]:
    """Fetch into `folder`, after asking. Returns why any are still missing. Those gone for good are not tried again."""
    listed = folder / GONE_LIST
    gone: dict[str, str] = json.loads(listed.read_bytes()) if listed.exists() else {}
    wanted: defaultdict[str, Clips] = defaultdict(dict)
    for video_id in video_ids:
        if video_id not in gone and (found := re.fullmatch(source.youtube or "", video_id)):
            wanted[found["id"]][video_id] = int(found["start"]), int(found["end"])
    if not wanted:
        return gone
    say(f"{sum(map(len, wanted.values())):,} clips can be cut from {len(wanted):,} YouTube videos, at about 2 MB each.")
    if not agreed("Download them?", yes):
        return gone
    need("yt_dlp", "youtube")
    folder.mkdir(parents=True, exist_ok=True)

    failures, threads = {}, ThreadPoolExecutor(AT_ONCE)
    with exclusive(folder), progress("Fetching", len(wanted)) as advance:
        try:
            causes = threads.map(lambda name: _fetch(source, name, wanted[name], folder), wanted)
            for clips, cause in zip(wanted.values(), causes):
                if cause and GONE.search(cause) and not FOR_NOW.search(cause):
                    gone |= dict.fromkeys(clips, f"gone from YouTube: {cause}")
                    write_atomic(listed, json.dumps(gone, indent=1))
                elif cause:
                    failures |= dict.fromkeys(clips, f"not fetched: {cause}")
                advance(1)
        finally:
            threads.shutdown(cancel_futures=True)
    if gone:
        say(f"{len(gone):,} clips are gone from YouTube. {listed} lists them; delete it to try them again.")
    return gone | failures


def _fetch(source: VideoSource, name: str, clips: Clips, folder: Path) -> str | None:
    yt_dlp, scratch, cookies = need("yt_dlp", "youtube"), folder / ".fetching" / name, folder.parent / "cookies.txt"
    options = {"format": "bv*[height<=720]/b", "paths": {"home": str(scratch)}, "outtmpl": "whole.%(ext)s"}
    options |= {"logger": WARNINGS, "noprogress": True, "color": "no_color", "noplaylist": True, "cachedir": False}
    if cookies.exists():  # a copy, as yt-dlp writes to it
        scratch.mkdir(parents=True, exist_ok=True)
        options["cookiefile"] = shutil.copy(cookies, scratch)
    try:
        with yt_dlp.YoutubeDL(options) as downloader:
            whole = Path(downloader.prepare_filename(downloader.extract_info(source.watch_url.format(id=name))))
        for video_id, (start, end) in clips.items():
            write_excerpt(whole, start, end, folder / f"{video_id}.mp4")
    except (yt_dlp.DownloadError, Unreadable) as error:
        return str(error).removeprefix("ERROR: ").splitlines()[0][:200]
    shutil.rmtree(scratch)
    return None
