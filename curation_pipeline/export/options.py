"""The options of an export, which every format's writer is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """How to export. A writer reads those that concern its format.

    Attributes:
        min_margin: For `pickapic`: by how much a pair's winner must lead, in standard deviations of the scores.
        url_prefix: For `label_studio`: what goes before `<name>/images/` in the address of each image.
        shard_bytes: For `webdataset`: the size at which a shard is closed, and the next one started.
        name: The destination's file or folder name. The path that a writer is given is a temporary one.
        keep_metadata: Whether images keep their locations and serial numbers.
    """

    min_margin: float = 0.5
    url_prefix: str = "/data/local-files/?d="
    shard_bytes: int = 1 << 30
    name: str = ""
    keep_metadata: bool = False
