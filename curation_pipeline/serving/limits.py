"""What one request may hold, and the refusal of one that holds something else."""

MOST_BYTES = 256 << 20
MOST_BYTES_HELD = 1 << 30  # of all the requests that are being read, or that wait
MOST_IMAGES = 256
MOST_PIXELS = 40_000_000
MOST_PROMPT_CHARACTERS = 10_000
MOST_PICKLE_STEPS = 50_000
MOST_JSON_VALUES = 1_000_000
UPLOAD_SECONDS = 300


class RequestRefused(Exception):
    """The client's fault, so never a 5xx: Flow-GRPO sends such a request again up to a thousand times."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
