"""The requests that answer with pictures and video."""

import asyncio
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

from cachetools import LRUCache
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from ...common.cores import usable_cores
from ...common.errors import UserError
from ...video import pieces
from ...video.excerpt import write_excerpt
from ...video.playback import thumbnail
from ..excerpts import clip_name
from .served import Served

AT_ONCE, KEPT_BYTES = 2, 256_000_000  # of conversions
THUMBNAILS_AT_ONCE, THUMBNAIL_BYTES = 8, 64_000_000
CLIP_SECONDS = 600
PREVIEW_SECONDS, PREVIEW_HEIGHT = 60, 480
Seconds = Annotated[float, Query(ge=0, le=1e7)]


class Workshop:
    """Makes things from videos a few at a time, and keeps those that were used last."""

    def __init__(self, at_once: int, kept_bytes: int) -> None:
        self.turns, self.kept = asyncio.Semaphore(at_once), LRUCache[tuple, bytes](kept_bytes, getsizeof=len)
        self.making = WeakValueDictionary[tuple, asyncio.Lock]()

    async def get(self, request: Request, work: Callable[..., bytes], file: Path, *arguments: object) -> bytes:
        key = work, file, file.stat().st_mtime_ns, *arguments
        async with self.making.setdefault(key, asyncio.Lock()):
            if (content := self.kept.get(key)) is None:
                content = await self.run(request, work, file, *arguments)
                if len(content) <= self.kept.maxsize:
                    self.kept[key] = content
        return content

    async def run(self, request: Request, work: Callable[..., Any], *arguments: object) -> Any:
        async with self.turns:
            if await request.is_disconnected():
                raise HTTPException(408, "Nobody waits for this any more.")
            try:
                return await asyncio.to_thread(work, *arguments)
            finally:
                gc.collect()  # PyAV's objects form cycles, which hold whole frames


def media_routes(served: Served) -> APIRouter:
    routes, conversions = APIRouter(), Workshop(AT_ONCE, KEPT_BYTES)
    thumbnails = Workshop(min(THUMBNAILS_AT_ONCE, usable_cores()), THUMBNAIL_BYTES)

    @routes.get("/thumbnail")
    async def picture(request: Request, video: str, time: Seconds) -> Response:
        return Response(await thumbnails.get(request, thumbnail, served.file(video), time), media_type="image/jpeg")

    @routes.get("/video")
    def whole(video: str) -> Response:
        return FileResponse(served.file(video))

    @routes.get("/piece")
    async def piece(request: Request, video: str, number: Annotated[int, Query(ge=0)]) -> Response:
        file, duration = served.file(video), served.library.duration(video)
        if number * pieces.SECONDS >= duration:
            raise HTTPException(404, "The video ends before this piece.")
        content = await conversions.get(request, pieces.convert_piece, file, number, duration)
        return Response(content, media_type="video/mp4")

    @routes.get("/preview")
    async def preview(request: Request, video: str, start: Seconds, end: Seconds) -> Response:
        end = min(max(end, start + 1), start + PREVIEW_SECONDS)
        return Response(
            await conversions.get(request, _preview, served.file(video), start, end), media_type="video/mp4"
        )

    @routes.get("/clip")
    async def clip(request: Request, video: str, start: Seconds, end: Seconds) -> Response:
        file, end = served.file(video), min(end, served.library.duration(video))
        if not 0 < end - start <= CLIP_SECONDS:
            raise UserError(
                f"A clip must end after it starts, and within {CLIP_SECONDS // 60} minutes. Move its edges."
            )
        scratch = tempfile.TemporaryDirectory()
        target = Path(scratch.name, clip_name(served.library, video, start, end))
        await conversions.run(request, write_excerpt, file, start, end, target)
        return FileResponse(target, filename=target.name, background=BackgroundTask(scratch.cleanup))

    return routes


def _preview(file: Path, start: float, end: float) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        write_excerpt(file, start, end, target := Path(scratch, "preview.mp4"), PREVIEW_HEIGHT)
        return target.read_bytes()
