"""`--subtitles`: a dataset's timed text, from TVR's file or from a folder of sidecars."""

import gzip
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from ..common.console import counted, say
from ..common.errors import Unreadable, UserError, listing
from ..common.files import MAX_LINE_CHARACTERS
from ..manifests.manifest import Manifest
from ..manifests.readers import parse_json
from ..video.files import SUBTITLE_SUFFIXES
from ..video.subtitles import Line, names_in, plain_name, read_sidecar, tidy

TVR_FORM = '{"vid_name": "a", "sub": [{"start": 0, "end": 2, "text": "Hello."}]}'


def read_subtitles(path: Path, manifest: Manifest, id_prefix: str) -> pd.DataFrame:
    """The lines of the manifest's videos. Those of a broken file or video are named, and left out."""
    if not path.exists():
        raise UserError(f"There is no {path}. Give --subtitles a JSONL file in TVR's form, or a folder of .srt files.")
    ids, problems, lines = manifest.videos["video_id"].unique().tolist(), [], defaultdict[str, list[Line]](list)
    known = _spellings(ids, id_prefix)
    for video_id, some in (_of_folder if path.is_dir() else _of_file)(path, known, problems):
        lines[video_id] += some
    if problems:
        say(f"Subtitles that are left out ({len(problems):,}):\n{listing(problems)}")
    if not (count := sum(map(bool, lines.values()))):
        raise UserError(f"{path} has no subtitles for any of these videos, such as '{ids[0]}'. Check their names.")
    say(f"{count:,} of {counted(len(ids), 'video')} have subtitles.")
    rows = [(video_id, *line) for video_id in sorted(lines) for line in tidy(lines[video_id])]
    return pd.DataFrame(rows, columns=["video_id", *Line._fields])


def _spellings(ids: list[str], id_prefix: str) -> dict[str, list[str]]:
    """The ids that a name can mean. An id's own spelling goes before any that leaves out its prefix or extension."""
    known = defaultdict[str, list[str]](list)
    for video_id in ids:
        path = PurePosixPath(plain_name(video_id).replace("\\", "/"))
        for name in {str(path), str(path.parent / path.stem), plain_name(video_id.removeprefix(id_prefix))}:
            known[name].append(video_id)
    return {name: [each for each in some if plain_name(each) == name] or some for name, some in known.items()}


def _of_folder(folder: Path, known: dict[str, list[str]], problems: list[str]) -> Iterator[tuple[str, list[Line]]]:
    for path in sorted(each for each in folder.rglob("[!.]*") if each.suffix.lower() in SUBTITLE_SUFFIXES):
        folders = [plain_name(part) for part in path.absolute().parts[:-1]]
        names = ("/".join([*folders[at:], name]) for name in names_in(path.name) for at in range(len(folders) + 1))
        for video_id in next((known[name] for name in names if name in known), []):
            try:
                yield video_id, read_sidecar(path)
            except Unreadable as cause:
                problems.append(f"{path}: {cause}")


def _of_file(path: Path, known: dict[str, list[str]], problems: list[str]) -> Iterator[tuple[str, list[Line]]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, row in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                match parse_json(path, row, number) if row.strip() else None:
                    case None:
                        pass
                    case {"vid_name": name, "sub": list(cues)} if all(map(_is_cue, cues)):
                        lines = [Line(cue["start"], cue["end"], cue["text"]) for cue in cues]
                        yield from ((video_id, lines) for video_id in known.get(plain_name(str(name)), []))
                    case _:
                        problems.append(f"{path}, line {number}: it is not like {TVR_FORM}")
    except UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error:
        raise UserError(f"{path} is damaged, or is not UTF-8 text. Save it as UTF-8, or fetch it again.") from None


def _is_cue(cue: object) -> bool:
    match cue:
        case {"start": int(start) | float(start), "end": int(end) | float(end), "text": str()}:
            return math.isfinite(start + end)
    return False
