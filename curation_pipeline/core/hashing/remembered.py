"""Small results that are slow to work out, remembered between processes in the user's cache folder.

Each is filed under a hash of all that it follows from, so none can be out of date. The folder may be deleted at any
time.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from curation_pipeline.core.hashing.digests import json_digest

_FORMAT = 1


def remembered(key: Sequence[Any], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Returns the result that is remembered under the key, or else computes it and remembers it.

    Where the folder cannot be written, the result is computed every time.

    Args:
        key: All that the result follows from, as values that JSON can hold.
        compute: Returns the result, as a JSON object. A part of one is not valid JSON, so a file that another process
            is still writing counts as missing, and no lock is needed.
    """
    file = os.path.join(remembered_folder(), f"{json_digest(_FORMAT, *key)[:32]}.json")
    with suppress(OSError, ValueError), open(file, "rb") as stream:
        return json.load(stream)
    result = compute()
    with suppress(OSError):
        os.makedirs(remembered_folder(), exist_ok=True)
        Path(file).write_text(json.dumps(result), encoding="ascii")
    return result


def remembered_folder() -> str:
    """Returns the folder of the results. It lies outside every project, so that no project can bring its own."""
    cache_folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache_folder, "curation-pipeline", "hashes")
