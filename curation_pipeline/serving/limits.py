"""How much a request to the reward server may hold, and the error that refuses a request."""

from contextlib import ExitStack
from dataclasses import dataclass

MAX_REQUEST_BYTES = 256 << 20
MAX_QUEUED_BYTES = 1 << 30  # of all the requests that are being read, or that wait
MAX_REQUEST_IMAGES = 256
MAX_IMAGE_PIXELS = 40_000_000
MAX_PROMPT_CHARACTERS = 10_000
MAX_PICKLE_STEPS = 50_000
MAX_JSON_VALUES = 1_000_000
MAX_UPLOAD_SECONDS = 300


class RequestRefused(Exception):
    """A request is answered with this message and this HTTP status, in place of scores.

    The fault is the client's, so the status is never a 5xx: after one of those, the client of Flow-GRPO sends its
    request again up to a thousand times.
    """

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class QueueCapacity:
    """How many images, or bytes, all open requests may hold together.

    Attributes:
        size: The limit.
        unit: What is counted, for messages: "images" or "bytes".
        used: How many the open requests hold at present.
    """

    size: int
    unit: str
    used: int = 0

    def require(self, amount: int) -> None:
        """Refuses a request that needs more than is free: with 413 if it could never fit, and otherwise with 429."""
        if amount > self.size:
            raise RequestRefused(f"The request has {amount:,} {self.unit}, and the queue holds {self.size:,}.", 413)
        if self.used + amount > self.size:
            raise RequestRefused(f"The queue is full: it holds {self.size:,} {self.unit}. Try again shortly.", 429)

    def reserve(self, amount: int, until: ExitStack) -> None:
        """Counts `amount` as used until the stack is closed, or refuses the request if that much is not free."""
        self.require(amount)
        self.used += amount
        until.callback(self._release, amount)

    def _release(self, amount: int) -> None:
        self.used -= amount
