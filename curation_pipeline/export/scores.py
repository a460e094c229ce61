"""`curation score`: any files, folders or shards, scored to a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.errors import ConfigError, Rejected, did_you_mean
from curation_pipeline.core.parallel import batched, map_ahead, usable_cores
from curation_pipeline.core.urls import without_secrets
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.images.sources import open_source
from curation_pipeline.images.streaming import source_parts
from curation_pipeline.reward.model import EncoderInputs, RewardModel

SCORES_SCHEMA = pa.schema(
    dict.fromkeys(("path", "prompt", "aspect"), pa.string())
    | dict.fromkeys(("score", "percentile"), pa.float64())
    | dict.fromkeys(("reason", "source", "image_id"), pa.string())
    | dict.fromkeys(("novelty", "cautious"), pa.float64())
)
Row = dict[str, Any]


def score_sources(reward: RewardModel, paths: Sequence[str], prompt: str | None, aspect: str | None) -> Iterator[Row]:
    """A row for each image and aspect. An unreadable image has one row, with its `reason`."""
    if aspect and aspect not in reward.aspects:
        raise ConfigError(f"This checkpoint has no aspect '{aspect}'. {did_you_mean(aspect, reward.aspects)}")
    parts = [
        (path, part) for path in paths for part in source_parts(open_source(ImageSourceSettings(path=path), Path.cwd()))
    ]

    def found() -> Iterator[tuple[Row, bytes]]:
        for source, part in parts:
            for row in part.rows(range(1 << 62)):
                common = dict.fromkeys(SCORES_SCHEMA.names) | {
                    "source": without_secrets(source),
                    "prompt": prompt or row.prompt,
                    "reason": row.problem,
                }
                yield from ((common | {"path": path}, data) for path, data in row.images or [(row.id, b"")])

    def prepare(job: tuple[Row, bytes]) -> tuple[Row, EncoderInputs | None]:
        row, data = job
        try:
            if not row["reason"]:
                return row | {"image_id": image_id_of(data)}, reward.prepare(data)
        except Rejected as problem:
            row = row | {"reason": str(problem)}
        return row, None

    def scored() -> Iterator[Row]:
        for batch in batched(map_ahead(prepare, found(), workers=usable_cores(), ahead=32), 64):
            good = [(row, pixels) for row, pixels in batch if pixels is not None]
            yield from (row for row, pixels in batch if pixels is None)
            images, prompts = [pixels for _, pixels in good], [row["prompt"] for row, _ in good]
            for name, assessed in reward.assess(images, prompts).items():
                columns = assessed._asdict() | {"percentile": reward.percentile(assessed.score, name)}
                known = {column: own for column, own in columns.items() if own is not None and not np.isnan(own).all()}
                for place, (row, _) in enumerate(good if aspect in (None, name) else ()):
                    yield row | {"aspect": name} | {column: float(own[place]) for column, own in known.items()}

    return scored()
