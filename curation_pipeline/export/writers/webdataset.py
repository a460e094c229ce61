"""WebDataset tars. A member's ending is its column, so every sample must use the same endings."""

import io
import json
import tarfile
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from PIL import Image

from curation_pipeline.core.progress import log
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.writers.contents import for_pillow, plain_fields, true_suffix
from curation_pipeline.export.writers.first_rows import Shape, Survey

_SAMPLES_COMPARED = 5  # `datasets` takes its columns from so many, which must all have the same members
_ROWS_POLLED = 64  # for the images' ending
_MASK = "mask.png"


def write_webdataset(listing: Listing, target: Path, options: Options) -> int:
    """One tar if the destination is named so, else a folder of shards."""
    one_file, count, shards = options.name.lower().endswith(".tar"), 0, 0
    if not one_file:
        target.mkdir()
    survey = Survey(listing, _SAMPLES_COMPARED)
    first, samples = _first_samples(survey), _Samples(survey.whole, _usual_type(listing))
    with ExitStack() as held:
        archive = None
        for row, images in survey.read(first):
            if archive is None or (archive.offset >= options.shard_bytes and not one_file and count >= len(first)):
                held.close()
                archive = held.enter_context(
                    tarfile.open(target if one_file else target / f"shard-{shards:05}.tar", "w")
                )
                shards += 1
            members = samples.members(row, [for_pillow(image.read()) for image in images], count < len(first))
            for ending, content in members.items():
                info = tarfile.TarInfo(f"{count:09}.{ending}")
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            count += 1
    samples.log_what_is_unusual()
    return count


def _usual_type(listing: Listing) -> str:
    """The commonest among the first images. AVIF comes last, since the loaders do not decode a member named so."""
    polled = listing.read(islice(listing.rows_as_read(), _ROWS_POLLED))
    suffixes = (true_suffix(image.read()) for _, images in polled for image in images)
    counts = Counter("png" if suffix == ".heif" else suffix[1:] for suffix in suffixes)
    return max(counts, key=lambda name: (name != "avif", counts[name]), default="png")


def _image_members(shape: Shape) -> Shape:
    return frozenset(part for part in shape if isinstance(part, int) or part == "mask")


def _first_samples(survey: Survey) -> list[int]:
    """The rows to move to the start: none if the first will do, and otherwise those that need the least padding."""
    wanted = _image_members(survey.whole)
    full = [shape for shape in survey.positions if wanted <= shape]
    if survey.is_shown_by_first(_SAMPLES_COMPARED) and set(survey.first_shapes(_SAMPLES_COMPARED)) <= set(full):
        return []
    fullest = sorted(survey.positions, key=lambda shape: len(wanted - shape))
    more = (position for shape in fullest for position in survey.positions[shape])
    return list(dict.fromkeys([*survey.showing_all(full), *more]))[:_SAMPLES_COMPARED]


class _Samples:
    """Makes each row's members. `whole` is the shape of all rows together."""

    def __init__(self, whole: Shape, image_type: str) -> None:
        most = sum(isinstance(part, int) for part in whole)
        self._images = [f"{position}.{image_type}" for position in range(most)] if most > 1 else [image_type]
        self._masks = [_MASK] if "mask" in whole else []
        self._has_captions = "caption" in whole
        self._type, self._of_other_types, self._padded = image_type, 0, 0

    def members(self, row: Row, images: list[bytes], padded: bool) -> dict[str, bytes]:
        """By their endings. With `padded`, a black pixel stands for each image that only other rows have."""
        self._of_other_types += sum(true_suffix(data) != f".{self._type}" for data in images)
        members, fields = dict(zip(self._images, images, strict=False)), plain_fields(row)
        if row.get("mask"):
            members[_MASK] = row["mask"]
        if padded and (lacking := [name for name in (*self._images, *self._masks) if name not in members]):
            Image.new("L", (1, 1)).save(blank := io.BytesIO(), "PNG")
            members |= dict.fromkeys(lacking, blank.getvalue())
            fields["padding"] = lacking
            self._padded += 1
        if self._has_captions:
            members["txt"] = (row["caption"] or "").encode()
        return members | {"json": json.dumps(fields).encode()}

    def log_what_is_unusual(self) -> None:
        if self._of_other_types:
            log.warning(
                "Every image is under the key '%s', since loaders need one key. %s of them are of other types, and "
                "keep their own bytes.",
                self._type,
                f"{self._of_other_types:,}",
            )
        if self._padded:
            log.warning(
                "The rows differ in their images or masks, and `datasets` needs the first %d alike. In %d of those a "
                "black pixel stands for what the row lacks; `padding` in its JSON names those members.",
                _SAMPLES_COMPARED,
                self._padded,
            )
