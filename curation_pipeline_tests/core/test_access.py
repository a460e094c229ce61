"""The guards that the app and the reward server share, on headers alone."""

import pytest

from curation_pipeline.core.access import Access, Denial, WebPages

APP = Access(token="secret", any_host=False, web_pages=WebPages.SAME_ORIGIN)
OPEN_SERVER = Access(token=None, any_host=False, web_pages=WebPages.NONE)
SERVER_WITH_TOKEN = Access(token="secret", any_host=True, web_pages=WebPages.ALL)


@pytest.mark.parametrize(
    ("access", "headers", "token", "denial"),
    [
        (APP, {}, b"secret", None),
        (APP, {"host": "[::1]:80", "origin": "http://[::1]:80"}, b"secret", None),
        (APP, {}, b"", Denial.WRONG_TOKEN),
        (APP, {"host": "127.0.0.1.example.test"}, b"secret", Denial.FOREIGN_HOST),
        (APP, {"origin": "http://localhost:2"}, b"secret", Denial.FOREIGN_PAGE),
        (APP, {"sec-fetch-site": "cross-site"}, b"secret", Denial.FOREIGN_PAGE),
        (OPEN_SERVER, {}, b"", None),
        (OPEN_SERVER, {"host": "example.test"}, b"", Denial.FOREIGN_HOST),
        (OPEN_SERVER, {"origin": "http://localhost:1"}, b"", Denial.FOREIGN_PAGE),
        (SERVER_WITH_TOKEN, {"host": "example.test", "origin": "http://other.test"}, b"secret", None),
        (SERVER_WITH_TOKEN, {}, b"secre", Denial.WRONG_TOKEN),
    ],
)
def test_each_guard(access, headers, token, denial):
    assert access.denial({"host": "localhost:1"} | headers, token) is denial


def test_a_link_from_another_site_may_lead_to_a_start_page_but_still_needs_the_token():
    headers = {"host": "localhost:1", "sec-fetch-site": "cross-site"}
    assert APP.denial(headers, b"secret", may_be_linked=True) is None
    assert APP.denial(headers, b"", may_be_linked=True) is Denial.WRONG_TOKEN
