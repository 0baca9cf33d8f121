"""The local page and its JSON endpoint."""

import ipaddress
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask

from ..cache.file import open_cache
from ..cache.provenance import describe_model
from ..common.errors import Unreadable, UserError
from ..common.formats import Json
from ..model.identity import same_model
from ..video.excerpt import write_excerpt
from ..video.playback import thumbnail
from .library import Library, open_library

PREVIEW_SECONDS, PREVIEW_HEIGHT = 60, 480
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Seconds = Annotated[float, Query(ge=0, le=1e7)]


def is_own_name(name: str, host: str) -> bool:
    """A foreign site can point its own name at this machine, but it cannot make a browser send one of these."""
    if name in ("localhost", host.lower()):
        return True
    exposed = host not in ("localhost", "127.0.0.1", "::1")
    try:
        return ipaddress.ip_address(name).is_loopback or exposed
    except ValueError:
        return exposed and name == socket.gethostname().lower()


def make_app(path: Path, host: str = "127.0.0.1") -> FastAPI:
    app, lock = FastAPI(openapi_url=None), threading.Lock()
    stamp, library = path.stat().st_mtime_ns if path.exists() else 0, open_library(path)

    def current() -> Library:
        """Follow the file, as indexing replaces it."""
        nonlocal stamp, library
        if path.exists() and (now := path.stat().st_mtime_ns) != stamp:
            cache = open_cache(path)
            same = same_model(library.cache.adapter, cache.adapter)
            stamp, library = now, Library(cache, library.model if same else None)
        return library

    def indexed(video: str) -> Path:
        file = library.file(video)
        if file is None or not file.is_file():
            raise HTTPException(404, "This file is not in the library, or its folder is not mounted.")
        return file

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        name = request.headers.get("host", "").lower()
        name = name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]
        foreign = request.headers.get("sec-fetch-site") == "cross-site" and request.url.path != "/"
        if foreign or not is_own_name(name, host):
            return JSONResponse({"detail": "This server answers only its own page, under its own name."}, 403)
        try:
            response = await proceed(request)
        except (UserError, Unreadable) as error:
            response = JSONResponse({"detail": str(error)}, 400)
        response.headers.update(HEADERS)
        return response

    @app.get("/api/search")
    def search(q: str, top: int = 10, timelines: bool = False) -> Json:
        with lock:
            now = current()
            vector = now.embed(q)
            results = [asdict(hit) for hit in now.search(vector, top)]
            curves = {video: now.timeline(vector, video) for video in {each["video"] for each in results} if timelines}
        for each in results:
            each["duration"] = float(now.cache.videos["duration"][now.rows[each["video"]]])
            each |= {"timeline": curves[each["video"]]} if timelines else {}
        return {"query": q, "model": describe_model(now.cache), "videos": len(now.ids), "results": results}

    @app.get("/thumbnail")
    def picture(video: str, time: Seconds) -> Response:
        return Response(thumbnail(indexed(video), time), media_type="image/jpeg")

    @app.get("/video")
    def whole(video: str) -> Response:
        return FileResponse(indexed(video))

    @app.get("/preview")
    def preview(video: str, start: Seconds, end: Seconds) -> Response:
        """For formats that a browser cannot play."""
        scratch = tempfile.TemporaryDirectory()
        target = Path(scratch.name, "preview.mp4")
        write_excerpt(indexed(video), start, min(max(end, start + 1), start + PREVIEW_SECONDS), target, PREVIEW_HEIGHT)
        return FileResponse(target, background=BackgroundTask(scratch.cleanup))

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
