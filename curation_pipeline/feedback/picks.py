"""The images that the user has picked or rejected by hand in the app.

A pick or a reject is a *flag*. It is a choice for the whole project, which holds over any run and trains no model.
`picks.json`, in the folder of answers, has each flagged image's id under `images`.
"""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.files import stamp_with_inode
from curation_pipeline.core.store.records import read_irreplaceable_record
from curation_pipeline.errors import StoreError

PICK = "pick"
REJECT = "reject"
PICKS_FILE = "picks.json"
PICKS_FORMAT = 1

_REMEDY = "It holds your picks and rejects. Correct or restore it, or move it away to go on without them."


def read_picks(config: ProjectConfig) -> Mapping[str, str]:
    """Returns "pick" or "reject" for each flagged image, by its id. Raises StoreError if their file is damaged."""
    return _read_picks_file(config.answers_path / PICKS_FILE, picks_stamp(config))


def picks_stamp(config: ProjectConfig) -> str:
    """Returns a text that changes whenever the picks and rejects do. It is empty if there have never been any."""
    try:
        status = (config.answers_path / PICKS_FILE).stat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return stamp_with_inode(status)


@lru_cache(maxsize=1)
def _read_picks_file(path: Path, stamp: str) -> Mapping[str, str]:
    """Reads and checks the file. `stamp` only tells the cache when to read it again."""
    record = read_irreplaceable_record(path, PICKS_FORMAT, ["images"], _REMEDY)
    flags = record["images"] if record else {}
    if not isinstance(flags, dict):
        raise StoreError(f"{path}: 'images' should give a flag for each image's id. {_REMEDY}")
    for image_id, flag in flags.items():
        if flag not in (PICK, REJECT):
            raise StoreError(f"{path}: the image {image_id[:64]} should be '{PICK}' or '{REJECT}'. {_REMEDY}")
    return MappingProxyType(flags)
