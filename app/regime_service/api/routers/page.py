"""The dashboard's static files and the API reference. They contain no data, so they need no key.

Their links are relative, so they also work behind a proxy's path prefix.
"""

from functools import cache

from fastapi import APIRouter, HTTPException, Response
from fastapi.openapi.docs import get_swagger_ui_html

from regime_service.api.cache.response import CachedResponse
from regime_service.api.routing import CachingRoute
from regime_service.dashboard.assets import PAGE_STYLES, bundle_script, read_assets

router = APIRouter(include_in_schema=False, route_class=CachingRoute)

SWAGGER_PATH = "assets/swagger"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


@router.api_route("/", methods=["GET", "HEAD"])
def get_page() -> Response:
    return CachedResponse(read_assets("index.html").encode(), "text/html", _SECURITY_HEADERS)


@router.get("/docs")
def get_api_reference() -> Response:
    return get_swagger_ui_html(
        title="regimes API",
        openapi_url="openapi.json",
        swagger_js_url=f"{SWAGGER_PATH}/swagger-ui-bundle.js",
        swagger_css_url=f"{SWAGGER_PATH}/swagger-ui.css",
        swagger_favicon_url="assets/dashboard/icon.svg",
    )


@router.get("/assets/dashboard/{name}")
def get_asset(name: str) -> Response:
    if name not in _load_assets():
        raise HTTPException(404)
    return _load_assets()[name]


@cache
def _load_assets() -> dict[str, CachedResponse]:
    return {
        "main.js": CachedResponse(bundle_script("main.js").encode(), "text/javascript"),
        "page.css": CachedResponse(read_assets(*PAGE_STYLES).encode(), "text/css"),
        "icon.svg": CachedResponse(read_assets("icon.svg").encode(), "image/svg+xml"),
    }
