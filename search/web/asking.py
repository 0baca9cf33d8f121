"""The requests that answer in JSON, and exports."""

import os
from dataclasses import asdict
from typing import Annotated, Literal

from cachetools import LRUCache
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi import Query as Parameter
from pydantic import TypeAdapter, ValidationError

from ...cache.provenance import describe_model
from ...common.errors import UserError
from ...common.formats import Json, digest
from ...video import pieces, still
from ..cut_lists import Chosen, as_csv, as_timeline
from ..examples import examples
from ..library import MAX_RESULTS, Library
from ..queries import Query
from ..upkeep import library_info
from .served import Served

PICTURES_KEPT = 256  # their embeddings, so that the page can ask for more results
CURVE_POINTS, OTHER_MOMENTS = 600, 8


async def upload(request: Request) -> bytes:
    content, refusal = bytearray(), HTTPException(413, f"The upload cannot be used: {still.TOO_LARGE}.")
    if int(request.headers.get("content-length", 0)) > still.MAX_BYTES:
        raise refusal
    async for chunk in request.stream():
        content += chunk
        if len(content) > still.MAX_BYTES:
            raise refusal
    return bytes(content)


Upload = Annotated[bytes, Depends(upload)]
Skip = Annotated[int, Parameter(ge=0, lt=MAX_RESULTS)]


def asking_routes(served: Served) -> APIRouter:
    routes, pictures = APIRouter(prefix="/api"), LRUCache[tuple[str, str], Query](PICTURES_KEPT)

    def query_of(library: Library, q: str | None, like: str | None, image: str | None) -> Query:
        """`image` names an upload, and never a file of this machine."""
        if image is None or q or like:
            return library.ask(q, like=like, image=None if image is None else b"")
        if (key := (image, library.cache.about.fingerprints["model"])) not in pictures:
            raise UserError("The server no longer has that picture. Choose it again.")
        return pictures[key]

    @routes.get("/search")
    def search(
        q: str | None = None,
        like: str | None = None,
        image: str | None = None,
        under: str | None = None,
        tracks: str = "both",
        top: int = 10,
        skip: Skip = 0,
        timelines: bool = False,
    ) -> Json:
        with served.lock:
            query = query_of(library := served.current(), q, like, image)
            hits = library.search(query, top and min(skip + top, max(top, MAX_RESULTS)), under=under, tracks=tracks)[
                skip:
            ]
            curves = {name: library.timeline(query, name, hits=hits) for name in {h.video for h in hits} if timelines}
        results = [
            asdict(hit)
            | {"duration": library.duration(hit.video), "missing": _is_missing(library, hit.video)}
            | ({"timeline": curves[hit.video]} if timelines else {})
            for hit in hits
        ]
        about = {"model": describe_model(library.cache), "videos": len(library.ids), "notes": query.notes}
        about["has_words"] = bool(library.words)
        return {"query": q, **about, "results": results} | ({"image": image} if image else {})

    @routes.post("/search")
    def search_by_picture(content: Upload, under: str | None = None, top: int = 10, timelines: bool = False) -> Json:
        with served.lock:
            library, image = served.current(), digest(content)
            pictures[image, library.cache.about.fingerprints["model"]] = library.ask(image=content)
            return search(image=image, under=under, top=top, timelines=timelines)

    @routes.get("/moments")
    def moments(
        video: str, q: str | None = None, like: str | None = None, image: str | None = None, tracks: str = "both"
    ) -> Json:
        with served.lock:
            query = query_of(library := served.current(), q, like, image)
            if video not in library.rows:
                raise HTTPException(404, "This library has no such video.")
            hits = library.search(query, OTHER_MOMENTS, under=video, tracks=tracks)
            return {"timeline": library.timeline(query, video, CURVE_POINTS, hits), "results": list(map(asdict, hits))}

    @routes.get("/playing")
    def playing(video: str) -> Json:
        library = served.current()
        way = pieces.how_to_play(served.file(video))
        return way | {"duration": library.duration(video), "piece": float(pieces.SECONDS)}

    @routes.get("/library")
    def overview() -> Json:
        library = served.current()
        if not library.cache.library:
            return {"model": describe_model(library.cache), "videos": len(library.ids), "roots": [], "examples": []}
        return library_info(library.cache) | {"examples": examples(library)}

    @routes.post("/export")
    def export(content: Upload, format: Literal["csv", "otio"]) -> Response:
        library = served.current()
        try:
            chosen = TypeAdapter(list[Chosen]).validate_json(content)
        except ValidationError:
            raise UserError("Send a JSON list of moments, each with its video, start and end.") from None
        if len(chosen) > MAX_RESULTS:
            raise UserError(f"Export up to {MAX_RESULTS:,} moments at a time.")
        for each in chosen:
            if each.video not in library.rows or not 0 <= each.start < each.end < 1e7:
                raise UserError(f"{each.video} from {each.start:g} to {each.end:g} s is not in the library. Remove it.")
        headers = {"Content-Disposition": f'attachment; filename="moments.{format}"'}
        if format == "csv":
            return Response(as_csv(chosen), media_type="text/csv", headers=headers)
        return Response(as_timeline(chosen, library), media_type="application/json", headers=headers)

    return routes


def _is_missing(library: Library, video: str) -> bool:
    return bool(library.cache.library) and not os.path.isfile(video)  # noqa: PTH113 (which never raises)
