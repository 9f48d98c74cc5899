"""The page's own files. They hold no data, so they need no token."""

import base64
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

PREFIX = "/_dashboard"

_STATIC = Path(__file__).with_name("static")
_PLOTLY = "plotly.min.js"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MAP_STYLE = re.compile(rb"textContent=`(\.maplibregl[^`]*)`")
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # so that the modules of two releases are never mixed
}

router = APIRouter()


def is_public(path: str) -> bool:
    return path == "/" or path.startswith(f"{PREFIX}/static/")


def entity_tag(content: bytes) -> str:
    return f'W/"{hashlib.sha256(content).hexdigest()[:24]}"'


@router.api_route("/", methods=["GET", "HEAD"])
def get_page(request: Request) -> Response:
    return get_file("index.html", request)


@router.get(f"{PREFIX}/static/{{name:path}}")
def get_file(name: str, request: Request) -> Response:
    if name not in _paths():
        raise HTTPException(404, f"the dashboard has no file {name!r}")
    file = _load(name)
    headers = _HEADERS | {"ETag": file.tag, "Content-Security-Policy": _policy()}
    if request.headers.get("if-none-match") == file.tag:
        return Response(None, 304, headers)
    return Response(file.content, 200, headers, file.media_type)


@dataclass(frozen=True)
class _File:
    content: bytes
    tag: str
    media_type: str


@cache
def _paths() -> dict[str, Path]:
    """All that is served, so no request's text ever becomes a path."""
    paths = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES}
    if (plotly := find_spec("plotly")) and plotly.origin:
        paths[_PLOTLY] = Path(plotly.origin).with_name("package_data") / _PLOTLY
    return paths


@cache
def _load(name: str) -> _File:
    path = _paths()[name]
    content = path.read_bytes()
    return _File(content, entity_tag(content), _MEDIA_TYPES[path.suffix])


@cache
def _policy() -> str:
    """Only our own files. Plotly adds two <style> elements: an empty one for its rules, and one for its maps."""
    styles = [b"", *(_MAP_STYLE.findall(_paths()[_PLOTLY].read_bytes()) if _PLOTLY in _paths() else ())]
    hashes = " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'" for text in styles)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
