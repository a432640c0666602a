"""A smoke test of the main pages in Firefox."""

import pytest

from tests.service.dashboard.firefox import FIREFOX_PATH, launch_firefox
from tests.service.subprocesses import ADMIN_KEY

SELECTORS_BY_ROUTE = {
    "models/sample": [
        ".answer .huge",
        ".timeline path.line",
        ".fan path.line",
        *(f"[aria-label='{title}'] table" for title in ("The regimes", "Similar periods", "Validation")),
    ],
    "board": [".tiles", ".raster canvas"],
    "new": ["form.parts .drop"],
    "models/sample/edit": ["form.parts textarea"],
    "models/sample/data": [".card .drop"],
    "compare?models=sample,sample@1": ["[aria-label=Ranking] table"],
    "datasets/sample": ["table.revisions"],
    "webhooks": ["main:not(:has(.revisions)) h1"],
}


@pytest.mark.skipif(not FIREFOX_PATH, reason="Firefox is not on PATH")
def test_main_pages_render_without_errors(site, tmp_path):
    with launch_firefox(tmp_path) as tab:
        tab.navigate(f"{site.url}/#/")
        tab.wait_until_visible(".models a[href='#/models/sample']")
        tab.evaluate("document.querySelector('#tools button:last-child').click()")
        tab.wait_until_visible("dialog input")
        tab.evaluate(f"document.querySelector('dialog input').value = '{ADMIN_KEY}'")
        tab.evaluate("document.querySelector('dialog form').requestSubmit()")
        tab.wait_until_visible("body:not(:has(dialog))")
        for route, selectors in SELECTORS_BY_ROUTE.items():
            tab.navigate(f"{site.url}/#/{route}")
            for selector in selectors:
                tab.wait_until_visible(selector)
