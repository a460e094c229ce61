"""Reading an untrusted pickle that holds plain data: lists, dicts, strings, numbers and bytes.

A pickle is a program, whose steps are named by opcodes. Python's own unpickler is run here with a table that lacks
every step that names a class or calls a function, so those cannot be run.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

from curation_pipeline.serving.limits import MAX_PICKLE_STEPS, RequestRefused

_Step = Callable[[Any], None]  # it takes the unpickler, reads on in the pickle, and changes the unpickler's stack

_PLAIN_OPCODES = (
    *("PROTO", "FRAME", "STOP", "MARK", "NONE", "NEWTRUE", "NEWFALSE"),
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("EMPTY_LIST", "LIST", "APPEND", "APPENDS", "EMPTY_DICT", "DICT", "SETITEM", "SETITEMS"),
    *("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "GET", "BINGET", "LONG_BINGET"),
)
_TUPLE_OPCODES = ("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3")


def load_plain(data: bytes) -> Any:
    """Returns the plain data in a pickle, without running any code that it names. Tuples come back as lists.

    Raises:
        RequestRefused: If the pickle holds any other object, is damaged, or takes too many steps.
    """
    unpickler: Any = pickle._Unpickler(io.BytesIO(data))
    unpickler.dispatch = _StepTable()
    try:
        return unpickler.load()
    except RequestRefused:
        raise
    except Exception:
        raise RequestRefused("The body is not a whole pickle of plain data.") from None


def _allowed_steps() -> dict[int, _Step]:
    """Returns the unpickler's own function for each allowed step, by the byte of its opcode."""
    steps = {}
    for name in (*_PLAIN_OPCODES, *_TUPLE_OPCODES):
        opcode = getattr(pickle, name)[0]
        step = pickle._Unpickler.dispatch[opcode]
        steps[opcode] = _making_a_list(step) if name in _TUPLE_OPCODES else step
    return steps


def _making_a_list(make_tuple: _Step) -> _Step:
    """Returns a step that runs `make_tuple`, and then turns the tuple that it left on the stack into a list.

    A tuple can be a dict's key, which Python hashes. A few bytes can build one that holds the same inner tuple twice at
    each of fifty levels, and hashing that would take 2**50 steps. A list is refused as a key at once.
    """

    def make_list(unpickler: Any) -> None:
        make_tuple(unpickler)
        unpickler.stack[-1] = list(unpickler.stack[-1])

    return make_list


_ALLOWED_STEPS = _allowed_steps()


class _StepTable:
    """Stands in for one unpickler's table of steps. It refuses a step that is not allowed, or is one too many."""

    def __init__(self) -> None:
        self._steps_taken = 0

    def __getitem__(self, opcode: int) -> _Step:
        self._steps_taken += 1
        if self._steps_taken > MAX_PICKLE_STEPS:
            raise RequestRefused(
                f"The pickle takes more than {MAX_PICKLE_STEPS:,} steps to read. Send less metadata.", 413
            )
        if opcode not in _ALLOWED_STEPS:
            raise RequestRefused(
                "The body must be a pickle of plain lists, dicts, strings, numbers and bytes, in protocol 3 or later. "
                "Send each image as the bytes of its file, and no array or other object."
            )
        return _ALLOWED_STEPS[opcode]
