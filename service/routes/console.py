"""The console's own files. All else that it shows comes through the public API."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

FOLDER = Path(__file__).parents[1] / "console"
FILES = {path.relative_to(FOLDER).as_posix(): path for path in FOLDER.rglob("*.*")}
SHARED_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
POLICY = f"{SHARED_POLICY}; style-src 'self'; img-src 'self' blob:; frame-ancestors 'none'"
# A frame that is made from a blob inherits the policy, and a report's styles and pictures are inline.
REPORT_POLICY = (
    f"{SHARED_POLICY}; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-src blob:; "
    "frame-ancestors 'self'"
)

router = APIRouter(include_in_schema=False)


def _serve(file: str) -> Response:
    headers = {
        "Content-Security-Policy": REPORT_POLICY if file == "report.html" else POLICY,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }
    return FileResponse(FILES[file], headers=headers)


@router.get("/")
async def home() -> Response:
    return _serve("index.html")


@router.get("/console/{file:path}")
async def console_file(file: str) -> Response:
    if file not in FILES:
        raise HTTPException(404)
    return _serve(file)
