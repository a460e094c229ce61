"""Opening the app in the user's browser without showing its token to the machine's other users."""

import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SECONDS_FOR_A_BROWSER_TO_START = 60


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """Opens the address in the user's browser, by way of a private file that redirects to it.

    The address holds the app's token, and every user of the machine can read a process's arguments. The file is removed
    after a minute, or on leaving this context. It lies in the home folder, since a browser in a snap can read neither
    /tmp nor hidden files.
    """
    descriptor, name = tempfile.mkstemp(prefix="curation-ui-", suffix=".html", dir=Path.home())
    with open(descriptor, "w", encoding="utf-8") as page:  # closed at once, or on Windows the browser cannot open it
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(address)}">\n')

    def remove_page() -> None:
        with suppress(OSError):  # it is gone already, or on Windows the browser is reading it
            Path(name).unlink()

    threading.Thread(target=webbrowser.open, args=[Path(name).as_uri()], daemon=True).start()
    removal = threading.Timer(_SECONDS_FOR_A_BROWSER_TO_START, remove_page)
    removal.start()
    try:
        yield
    finally:
        removal.cancel()
        remove_page()
