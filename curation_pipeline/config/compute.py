"""Settings for where and how the encoder runs. None of them changes what is cached."""

from typing import Literal

from pydantic import Field

from curation_pipeline.config.base import Settings


class ComputeSettings(Settings):
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    engine: Literal["local"] = "local"
    precision: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    batch_size: int | None = Field(None, ge=1)
    workers: int | None = Field(None, ge=1)
