"""`/docs` in a real browser."""

import pytest
from playwright.sync_api import expect
from starlette.responses import Response

from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY


class ProxiedService(LiveService):
    """Emulates nginx's `location /prefix/ { proxy_pass http://service/; }`, which hides the prefix from the service."""

    def __init__(self, home, prefix, **settings):
        self.prefix = prefix
        super().__init__(home, **settings)

    def connect(self):
        service = self.app

        async def strip_prefix(scope, receive, send):
            if scope["type"] == "http":
                if not scope["path"].startswith(f"{self.prefix}/"):
                    return await Response(status_code=404)(scope, receive, send)
                scope = scope | {"path": scope["path"].removeprefix(self.prefix)}
            await service(scope, receive, send)

        self.app = strip_prefix
        super().connect()


@pytest.mark.long
def test_api_reference_opens_without_a_key_and_makes_calls_behind_a_path_prefix(tmp_path, page):
    prefix = "/desk/regimes"
    service = ProxiedService(tmp_path, prefix, open_reads=False)

    def truncate_openapi_document(route):
        """Serve a document with one path, because rendering all of them takes seconds."""
        document = route.fetch().json()
        components = document["components"] | {"schemas": {"Key": {}, "Problem": {}}}
        route.fulfill(json=document | {"paths": {"/v1/key": document["paths"]["/v1/key"]}, "components": components})

    page.route("**/openapi.json", truncate_openapi_document)
    try:
        page.goto(f"{service.url}{prefix}/docs")
        page.locator("button.authorize").click()
        page.locator(".modal-ux input").fill(ADMIN_KEY)
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux .btn-done").click()
        page.locator("[data-path='/v1/key']").click()
        page.locator(".try-out__btn").click()
        page.locator("button.execute").click()
        expect(page.locator(".request-url pre")).to_have_text(f"{service.url}{prefix}/v1/key")
        expect(page.locator(".live-responses-table")).to_contain_text("REGIMES_ADMIN_KEY")
    finally:
        service.stop()
