"""`curation score`: scoring any files, folders or shards with a reward, without a project.

An *aspect* is what is judged, such as quality. An image's *figures* for one are its `score`, that score's `percentile`
among the training images, its `novelty` (how unlike those it is), and its `cautious` score, which is capped and lowered
for novelty. A *part* is some files, or one shard, that can be read on its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.threads import usable_cores
from curation_pipeline.errors import ConfigError, Rejected, did_you_mean
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.images.sources import open_source
from curation_pipeline.images.streaming import SourcePart, source_parts
from curation_pipeline.reward.model import EncoderInputs, RewardModel
from curation_pipeline.urls import without_secrets

SCORES_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "prompt": pa.string(),
        "aspect": pa.string(),
        "score": pa.float64(),
        "percentile": pa.float64(),
        "reason": pa.string(),
        "source": pa.string(),
        "image_id": pa.string(),
        "novelty": pa.float64(),
        "cautious": pa.float64(),
    }
)
_Row = dict[str, Any]  # with the columns of `SCORES_SCHEMA`
_ALL_ROWS = range(1 << 62)
_IMAGES_DECODED_AHEAD = 32
_IMAGES_PER_BATCH = 64


def score_sources(reward: RewardModel, paths: Sequence[str], prompt: str | None, aspect: str | None) -> Iterator[_Row]:
    """Returns a row of `SCORES_SCHEMA` for each image and aspect, scored as the rows are asked for.

    An unreadable image has one row, with its `reason`. A wrong aspect or path raises at once, before any row.

    Args:
        reward: The model to score with.
        paths: Files, folders, globs, shards or URLs.
        prompt: The prompt for every image. With None, each image has that of its caption.
        aspect: The one aspect to score, such as "quality". With None, all of them.
    """
    if aspect and aspect not in reward.aspects:
        raise ConfigError(f"This checkpoint has no aspect '{aspect}'. {did_you_mean(aspect, reward.aspects)}")
    parts = []
    for path in paths:
        source = open_source(ImageSourceSettings(path=path), Path.cwd())
        parts += [(path, part) for part in source_parts(source)]
    return _score_parts(reward, parts, prompt, aspect)


def _score_parts(
    reward: RewardModel, parts: Iterable[tuple[str, SourcePart]], prompt: str | None, aspect: str | None
) -> Iterator[_Row]:
    """Reads, decodes and scores the parts' images, a batch at a time. Each part comes with the path of its source."""
    files = _read_files(parts, prompt)
    decoded = map_ahead(partial(_decode, reward), files, workers=usable_cores(), ahead=_IMAGES_DECODED_AHEAD)
    for batch in batched(decoded, _IMAGES_PER_BATCH):
        rows = []
        images = []
        for row, image in batch:
            if image is None:
                yield row
            else:
                rows.append(row)
                images.append(image)
        yield from _score_batch(reward, rows, images, aspect)


def _read_files(parts: Iterable[tuple[str, SourcePart]], prompt: str | None) -> Iterator[tuple[_Row, bytes]]:
    """Yields an unscored row and the bytes of each image. One that cannot be read has a `reason`, and no bytes."""
    for source_path, part in parts:
        for streamed in part.rows(_ALL_ROWS):
            row = dict.fromkeys(SCORES_SCHEMA.names) | {
                "source": without_secrets(source_path),
                "prompt": prompt or streamed.prompt,
                "reason": streamed.problem,
            }
            for path, data in streamed.images or [(streamed.id, b"")]:
                yield row | {"path": path}, data


def _decode(reward: RewardModel, file: tuple[_Row, bytes]) -> tuple[_Row, EncoderInputs | None]:
    """Returns the row with its `image_id`, and the decoded image; or the row with a `reason`, and None."""
    row, data = file
    if row["reason"]:
        return row, None
    try:
        return row | {"image_id": image_id_of(data)}, reward.prepare(data)
    except Rejected as problem:
        return row | {"reason": str(problem)}, None


def _score_batch(
    reward: RewardModel, rows: Sequence[_Row], images: Sequence[EncoderInputs], wanted_aspect: str | None
) -> Iterator[_Row]:
    """Yields each row with its figures, for one aspect or for all. A figure that the checkpoint lacks stays None."""
    for aspect, assessment in reward.assess(images, [row["prompt"] for row in rows]).items():
        if wanted_aspect not in (None, aspect):
            continue
        columns = assessment._asdict() | {"percentile": reward.percentile(assessment.score, aspect)}
        known = {name: values for name, values in columns.items() if values is not None and not np.isnan(values).all()}
        for position, row in enumerate(rows):
            figures = {name: float(values[position]) for name, values in known.items()}
            yield row | {"aspect": aspect} | figures
