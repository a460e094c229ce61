"""Settings for where and how the encoder runs."""

from typing import Literal, Self

from pydantic import Field, model_validator

from curation_pipeline.core.config.base import Settings


class RaySettings(Settings):
    address: str | None = None
    actors: int | None = Field(None, ge=1)


class ComputeSettings(Settings):
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    engine: Literal["local", "ray"] = "local"
    precision: Literal["auto", "float32", "float16", "bfloat16", "int8"] = "auto"
    runtime: Literal["torch", "openvino"] = "torch"
    exact: bool = False
    compile: bool | Literal["auto"] = "auto"
    batch_size: int | None = Field(None, ge=1)
    workers: int | None = Field(None, ge=1)
    processes: int | None = Field(None, ge=1)
    read_once: bool = True
    ray: RaySettings = RaySettings()

    @model_validator(mode="after")
    def _exact_is_float32(self) -> Self:
        if self.exact and self.precision not in ("auto", "float32"):
            raise ValueError(f"'exact' runs in float32, not {self.precision}. Remove one of the two")
        if self.exact and self.runtime != "torch":
            raise ValueError(f"'exact' runs on torch, not {self.runtime}. Remove one of the two")
        return self

    @model_validator(mode="after")
    def _int8_is_for_cpus(self) -> Self:
        if self.is_int8 and self.device not in ("auto", "cpu"):
            raise ValueError(f"int8 runs on a CPU, not on {self.device}. Remove 'precision' or 'device'")
        return self

    @property
    def is_int8(self) -> bool:
        """Unlike other precisions, it is a property of the encoder, which a checkpoint keeps."""
        return self.precision == "int8"

    @property
    def cache_variant(self) -> str:
        """Paths within the fidelity bound share their vectors. Exact ones, and those outside it, are kept apart."""
        return "exact" if self.exact else "bfloat16" if self.precision == "bfloat16" else ""
