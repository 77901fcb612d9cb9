"""The API's reference at /docs."""

import pytest
from playwright.sync_api import expect

from tests.serving_support import KEYS, served


@pytest.mark.parametrize(("path", "method"), [("/docs", "get"), ("/docs/", "post")])
def test_a_request_is_tried_with_a_key(page, path, method):
    page.set_viewport_size({"width": 360, "height": 700})
    with served(**KEYS) as site:
        page.goto(site.url + path)
        route = page.locator(f".opblock-{method}", has=page.locator("[data-path='/v1/recommend']"))
        route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Execute").click()
        expect(route.locator(".live-responses-table")).to_contain_text("a valid key is needed")
        page.get_by_label("Key", exact=True).fill("the-read-key")
        route.get_by_role("button", name="Execute").click()
        expect(route.locator(".live-responses-table")).to_contain_text("c++ &é/")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_every_example_works_on_an_empty_server():
    with served([]) as site:
        paths = site.http.get("/docs/openapi.json").json()["paths"]
        requests = [(method, path, each) for path, by_method in paths.items() for method, each in by_method.items()]
        for method in ("put", "post", "get"):
            for path, operation in [(path, each) for own, path, each in requests if own == method]:
                given = {each["name"]: each["example"] for each in operation.get("parameters", ()) if "example" in each}
                body = operation["requestBody"]["content"]["application/json"]["example"] if method != "get" else None
                reply = site.http.request(method, path.format(name=given.pop("name", "")), params=given, json=body)
                assert reply.status_code == 200, (method, path, reply.text)


def test_a_compressed_file_is_served_to_any_client():
    with served([]) as site:
        plain, packed = (
            site.http.get("/static/vendor/uplot.js", headers={"accept-encoding": each}) for each in ("identity", "gzip")
        )
        assert (plain.headers.get("content-encoding"), packed.headers["content-encoding"]) == (None, "gzip")
        assert plain.text == packed.text and "uPlot" in plain.text
        assert "MIT" in site.http.get("/static/vendor/uplot.LICENSE.txt").text
