"""The web chat's pages and files."""

import asyncio
import gzip
import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from davepi_agent.core.channel import Host
from davepi_agent.core.errors import NotFound

from ..settings import HttpSettings

if TYPE_CHECKING:
    from jinja2 import Environment

HERE = Path(__file__).parent
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors "
)


@dataclass(frozen=True)
class Asset:
    plain: bytes
    zipped: bytes
    etag: str

    @classmethod
    def read(cls, path: Path) -> Asset:
        plain = path.read_bytes()
        return cls(plain, gzip.compress(plain), hashlib.sha256(plain).hexdigest()[:20])


class Pages:
    def __init__(self, host: Host, settings: HttpSettings) -> None:
        self._host, self._settings = host, settings
        static = HERE / "static"
        self._files = {path.relative_to(static).as_posix(): path for path in static.rglob("*") if path.suffix in TYPES}
        self._modules = sorted(path.name for path in static.glob("*.js") if path.name != "widget.js")
        self._assets: dict[str, Asset] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._chat),
            web.get("/embed", self._embed),
            web.get("/widget.js", self._asset),
            web.get("/static/{file:.+}", self._asset),
        ]

    async def render(self, name: str, status: int = 200, framed_by: str = "", **values: object) -> web.Response:
        # In a thread, since the first page has to import Jinja and compile the template.
        html = await asyncio.to_thread(
            lambda: self._templates.get_template(name).render(branding=self._host.branding, **values)
        )
        # With `no-referrer`, a browser would post our own form with `Origin: null`.
        headers = {"Content-Security-Policy": POLICY + (framed_by or "'none'"), "Referrer-Policy": "same-origin"}
        if not framed_by:
            headers["X-Frame-Options"] = "DENY"
        return web.Response(text=html, status=status, content_type="text/html", headers=headers)

    @cached_property
    def _templates(self) -> Environment:
        from jinja2 import Environment, FileSystemLoader

        return Environment(loader=FileSystemLoader(HERE / "html"), autoescape=True)

    async def _chat(self, request: web.Request) -> web.Response:
        return await self.render("chat.html", modules=self._modules)

    async def _embed(self, request: web.Request) -> web.Response:
        sites = " ".join(["'self'", *self._settings.agent_cors_origins])
        return await self.render("chat.html", modules=self._modules, framed_by=sites, embedded=True)

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info.get("file", "widget.js")
        if name not in self._files:
            raise NotFound("No such file.")
        if name not in self._assets:
            self._assets[name] = await asyncio.to_thread(Asset.read, self._files[name])
        asset = self._assets[name]
        headers = {"ETag": f'W/"{asset.etag}"', "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        if any(tag.value == asset.etag for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        body = asset.plain
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = asset.zipped, "gzip"
        return web.Response(body=body, content_type=TYPES[self._files[name].suffix], charset="utf-8", headers=headers)
