"""Opening the app in the user's browser without showing its token to the machine's other users."""

import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SECONDS_FOR_A_BROWSER_TO_START = 60


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """Every user can read a process's arguments, so the browser is given a private file that leads to the address.

    The file lies in the home folder for a minute, since a browser in a snap can read neither /tmp nor hidden files.
    """
    with tempfile.NamedTemporaryFile("w", prefix="curation-ui-", suffix=".html", dir=Path.home()) as page:
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(address)}">\n')
        page.flush()
        threading.Thread(target=webbrowser.open, args=[Path(page.name).as_uri()], daemon=True).start()
        removal = threading.Timer(_SECONDS_FOR_A_BROWSER_TO_START, page.close)
        removal.start()
        try:
            yield
        finally:
            removal.cancel()
