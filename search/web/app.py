"""Put the server together."""

import gc
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ...common.console import printable
from ...common.errors import Unreadable, UserError
from .asking import asking_routes
from .guard import guarded
from .media import media_routes
from .served import Served


def make_app(path: Path, host: str = "127.0.0.1") -> ASGIApp:
    app, served = FastAPI(openapi_url=None), Served(path)
    app.include_router(asking_routes(served))
    app.include_router(media_routes(served))
    app.mount("/", StaticFiles(directory=Path(__file__).parent.parent / "page", html=True))
    for kind in (UserError, Unreadable, OSError):
        app.add_exception_handler(kind, _explain)
    gc.freeze()  # so that collecting after each conversion passes over the model
    return guarded(app, host)


def _explain(_: Request, error: Exception) -> Response:
    detail = f"This file cannot be played: {error}." if isinstance(error, Unreadable) else str(error)
    return JSONResponse({"detail": printable(detail)}, 500 if isinstance(error, OSError) else 400)
