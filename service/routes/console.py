"""The console's own files. All else that it shows comes through the public API."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

FILES = {path.name: path for path in Path(__file__).parents[1].joinpath("console").iterdir()}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def home() -> Response:
    return FileResponse(FILES["index.html"], headers=HEADERS)


@router.get("/console/{file:path}")
async def console_file(file: str) -> Response:
    if file not in FILES:
        raise HTTPException(404)
    return FileResponse(FILES[file], headers=HEADERS)
