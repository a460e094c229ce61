"""What the writers of exports can be told."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    min_margin: float = 0.5  # of a confident pair, in standard deviations of the scores
    url_prefix: str = "/data/local-files/?d="
    shard_bytes: int = 1 << 30
    name: str = ""  # of the destination
    keep_metadata: bool = False  # whether images keep their locations and serial numbers
