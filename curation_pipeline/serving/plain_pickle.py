"""Reading a pickle that holds plain data. The steps that name a class or call a function are not there to be run."""

import io
import pickle
from collections.abc import Callable
from typing import Any

from curation_pipeline.serving.limits import MOST_PICKLE_STEPS, RequestRefused

Step = Callable[[Any], None]
_PLAIN_STEPS = (
    *("PROTO", "FRAME", "STOP", "MARK", "NONE", "NEWTRUE", "NEWFALSE"),
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("EMPTY_LIST", "LIST", "APPEND", "APPENDS", "EMPTY_DICT", "DICT", "SETITEM", "SETITEMS"),
    *("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "GET", "BINGET", "LONG_BINGET"),
)
_TUPLE_STEPS = ("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3")


def _library_step(name: str) -> Step:
    return pickle._Unpickler.dispatch[getattr(pickle, name)[0]]


def _as_list(step: Step) -> Step:
    """A list cannot be a key. Hashing a few dozen tuples that are nested in one another would never end."""

    def load(unpickler: Any) -> None:
        step(unpickler)
        unpickler.stack[-1] = list(unpickler.stack[-1])

    return load


_STEPS = {getattr(pickle, name)[0]: _library_step(name) for name in _PLAIN_STEPS} | {
    getattr(pickle, name)[0]: _as_list(_library_step(name)) for name in _TUPLE_STEPS
}


class _CountedSteps:
    def __init__(self) -> None:
        self._taken = 0

    def __getitem__(self, code: int) -> Step:
        self._taken += 1
        if self._taken > MOST_PICKLE_STEPS:
            raise RequestRefused(
                f"The pickle takes more than {MOST_PICKLE_STEPS:,} steps to read. Send less metadata.", 413
            )
        if code not in _STEPS:
            raise RequestRefused(
                "The body must be a pickle of plain lists, dicts, strings, numbers and bytes, in protocol 3 or later. "
                "Send each image as the bytes of its file, and no array or other object."
            )
        return _STEPS[code]


def load_plain(data: bytes) -> Any:
    """Tuples come back as lists."""
    unpickler: Any = pickle._Unpickler(io.BytesIO(data))
    unpickler.dispatch = _CountedSteps()
    try:
        return unpickler.load()
    except RequestRefused:
        raise
    except Exception:
        raise RequestRefused("The body is not a whole pickle of plain data.") from None
