"""`index_folder`: bring a library in line with a folder, encoding only what is new."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..cache.about import Indexing, LibraryAbout
from ..cache.contents import Cache
from ..cache.file import open_cache
from ..cache.provenance import describe_model, name_model
from ..common.backbone_folders import files_fingerprint
from ..common.backbones import resolve_backbone
from ..common.console import counted, describe_time, say
from ..common.errors import UserError, listing
from ..common.extras import need
from ..common.files import exclusive, link, through_link
from ..model.adapter import Adapter
from ..model.identity import has_weights_of, moved_to, plain_adapter, same_model
from ..model.run_folder import load_adapter
from ..video.fingerprints import is_whole
from ..video.sampler import MAX_FRAME_RATE
from ..video.timeline import describe_damage
from .encoding import Encoding
from .files import File, files_elsewhere, is_under, known_files, survey
from .folders import Exclusions, find_videos
from .shortlist import keep_in_step
from .upkeep import damaged_videos
from .words.updating import update_words
from .writer import LibraryWriter

SEARCH_BACKBONE = "ViT-B-16-SigLIP2"
WHISPER = "openai/whisper-small"
WINDOW_FRAMES = 8  # for models that take any number: few, so that a short video costs little


def index_folder(
    folder: str | Path | Sequence[str | Path],
    cache: str | Path = "library.h5",
    *,
    exclude: str | Sequence[str] | None = None,
    run: str | Path | None = None,
    backbone: str | None = None,
    fps: float | None = None,
    exact: bool | None = None,
    speech: bool = False,
    whisper: str | None = None,
    sentences: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    workers: int | None = None,
) -> dict[str, str]:
    """Add the videos of one or several folders to a library, or update them. Returns why any could not be read."""
    folders, path = [folder] if isinstance(folder, str | Path) else folder, Path(cache)
    roots = [Path(each).expanduser().resolve() for each in folders]
    if speech or whisper:  # before hours of encoding
        need("onnxruntime", "speech")
    with exclusive(path):
        old = open_cache(path) if path.exists() else None
        if old and not old.library:
            raise UserError(f"{path} is a dataset's cache, not a library. Name another --cache.")
        known, before = known_files(old.videos) if old else [], old.library if old else None
        exclusions = Exclusions(
            before.excluded if before else {}, roots, [exclude] if isinstance(exclude, str) else exclude
        )
        paths = find_videos(roots, exclusions, {file.root for file in known})
        adapter, about = _settings(path, old, run, backbone, fps, exact, overwrite)
        others = {k: v for k, v in before.unreadable.items() if not is_under(k, roots)} if before else {}
        about = replace(about, excluded=exclusions.patterns, unreadable=others, worded=bool(before and before.worded))
        writer = LibraryWriter(path, old, adapter, about, device)
        found, failures = survey(paths, known, writer.sources())
        elsewhere = files_elsewhere(found, known, set(paths.values()))
        due = [*found, *(file for file in elsewhere if not writer.has(file.source) and Path(file.id).is_file())]
        files, causes = _encode(writer, {file.id: file for file in (*elsewhere, *found)}, due, workers)
        if failures := failures | causes:
            say(f"Left out ({len(failures):,}):\n{listing((f'{k}: {v}' for k, v in failures.items()), 100)}")
        if not files:
            raise UserError(f"None of the videos under {roots[0]} can be read, so {path} was not changed.")
        writer.about = replace(about, unreadable=others | failures)
        current = old and old.adapter.spec == writer.adapter.spec and old.clips.hubness is not None
        changed = files != known or writer.encoded > 0 or not current
        if changed or not before or (before.unreadable, before.excluded) != (others | failures, about.excluded):
            writer.publish(files)
        writer.parts.tidy()
        library, listening = open_cache(path), whisper or (WHISPER if speech else None)
        said, worded = update_words(library, set(map(str, paths)), exclusions, listening, sentences, device, workers)
        if worded != about.worded:
            writer.about = replace(writer.about, worded=worded)
            writer.publish(files)
        keep_in_step(library)
    _report(library, roots, before.away if before else {}, writer)
    news = f"Indexed {counted(writer.encoded, 'new video')}." if changed or said else "Nothing left to do."
    length = describe_time(library.videos["duration"].sum())
    say(f"{news} {path} holds {counted(len(files), 'video')}, {length} in all.")
    return failures


def _report(library: Cache, roots: list[Path], away_before: dict[str, str], writer: LibraryWriter) -> None:
    if damaged := {name: spans for name, spans in damaged_videos(library).items() if is_under(name, roots)}:
        lines = listing((f"{name}: {describe_damage(spans)}" for name, spans in damaged.items()), 100)
        say(f"Damaged in places, which are left out ({len(damaged):,}):\n{lines}")
    if library.library and (away := len(library.library.away.keys() - away_before)):
        say(
            f"{counted(away, 'video')} {'is' if away == 1 else 'are'} away or excluded, and hidden from results. "
            f"{writer.parts.folder} keeps their encodings until they return, or until prvr-search forget."
        )


def _encode(
    writer: LibraryWriter, files: dict[str, File], due: list[File], workers: int | None
) -> tuple[list[File], dict[str, str]]:
    """Encode those of the `due` files that need it. Returns all that the library can hold, and why any failed."""
    encoding = Encoding(writer, workers)

    def held() -> Iterator[File]:
        for _, file in sorted(files.items()):
            source = encoding.whole.get(file.source, file.source)
            if source in writer.stretches or (file.source not in encoding.causes and writer.has(source)):
                yield file if source == file.source else replace(file, source=source)

    needing = [file for file in due if not (is_whole(file.source) and writer.has(file.source))]
    encoding.run(needing, lambda: writer.publish_if_due(held()))
    return list(held()), {file.id: cause for file in files.values() if (cause := encoding.causes.get(file.source))}


def _settings(
    path: Path,
    old: Cache | None,
    run: str | Path | None,
    backbone: str | None,
    fps: float | None,
    exact: bool | None,
    overwrite: bool,
) -> tuple[Adapter, LibraryAbout]:
    """The model and sampling that the options name. What they leave open stays as the library has it."""
    old_fps = old.library.library.fps if old and old.library else None
    own = old and (not backbone or has_weights_of(resolve_backbone(backbone), old.adapter))
    if run:
        adapter, ways = moved_to(backbone, load_adapter(run, backbone), run), link(Path(run), through_link(path).parent)
    elif old and own and (old.about.run or not files_fingerprint(backbone or old.adapter.spec.backbone)):
        adapter, ways = moved_to(backbone, old.adapter, path), old.about.run
    else:
        adapter, ways = plain_adapter(backbone or (old.adapter.spec.backbone if old else SEARCH_BACKBONE)), None
    same = old and same_model(old.adapter, adapter)
    if fps is None:
        as_trained = adapter.origin.get("frame_rate", 1.0) if adapter.spec.frames else 1.0
        fps = old_fps if old and same else min(as_trained, MAX_FRAME_RATE)
    if not (fps and 0 < fps <= MAX_FRAME_RATE):
        raise UserError(f"--fps is {fps}. Give a number above 0, up to {MAX_FRAME_RATE}.")
    if old and not overwrite and not (same and fps == old_fps):
        raise UserError(
            f"{path} was made by {describe_model(old)} at {old_fps:.3g} frames a second, not by "
            f"{name_model(adapter, Path(run) if run else None)} at {fps:.3g}. "
            "Pass --overwrite, or name another --cache."
        )
    was_exact = bool(old and old.library and old.library.library.exact)
    if old and not overwrite and exact not in (None, was_exact):
        raise UserError(
            f"{path} was made {'with' if was_exact else 'without'} --exact. Pass --overwrite, or name another --cache."
        )
    library = Indexing(adapter.spec.frames or WINDOW_FRAMES, float(fps), was_exact if exact is None else exact)
    return replace(adapter, weights=old.adapter.weights) if old and same else adapter, LibraryAbout(
        library=library, run=ways
    )
