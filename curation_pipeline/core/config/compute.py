"""Settings for where and how the encoder runs."""

from typing import Literal, Self

from pydantic import Field, model_validator

from curation_pipeline.core.config.base import Settings


class RaySettings(Settings):
    """The section `compute.ray`.

    Attributes:
        address: Of a running cluster. Unset, RAY_ADDRESS is used, or else a local Ray is started.
        actors: How many copies of the model run. Unset, one for each GPU, or with no GPU for every four cores.
    """

    address: str | None = None
    actors: int | None = Field(None, ge=1)


class ComputeSettings(Settings):
    """The section `compute`.

    Attributes:
        device: `cuda` means every visible GPU, and `cuda:N` one of them.
        engine: Whether the work is done on this machine or on Ray.
        precision: The number type of the encoder. `auto` is float16 on a GPU. On a CPU it is float32, with the
            matrix products in bfloat16 where that is quicker.
        runtime: The library that runs the image encoder.
        exact: Turns off every fast path that changes the vectors slightly.
        compile: Whether to use `torch.compile`. `auto` does so for a long job on a GPU.
        batch_size: Images that go through the encoder at once.
        workers: Threads or processes that decode images.
        processes: Local processes that each run a copy of the model.
        read_once: Whether a first run embeds the images while it scans them, to read each file only once.
    """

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

    @property
    def is_int8(self) -> bool:
        """Whether the encoder is quantised. Unlike any other precision, this is kept with a checkpoint."""
        return self.precision == "int8"

    @property
    def cache_variant(self) -> str:
        """The part of the vector cache's key that comes from these settings.

        It is empty for the usual fast paths, whose vectors are close enough to be shared. Exact vectors, and the
        coarser ones of bfloat16, are kept apart.
        """
        if self.exact:
            return "exact"
        if self.precision == "bfloat16":
            return "bfloat16"
        return ""

    @model_validator(mode="after")
    def _require_float32_on_torch_if_exact(self) -> Self:
        if self.exact and self.precision not in ("auto", "float32"):
            raise ValueError(f"'exact' runs in float32, not {self.precision}. Remove one of the two")
        if self.exact and self.runtime != "torch":
            raise ValueError(f"'exact' runs on torch, not {self.runtime}. Remove one of the two")
        return self

    @model_validator(mode="after")
    def _require_cpu_if_int8(self) -> Self:
        if self.is_int8 and self.device not in ("auto", "cpu"):
            raise ValueError(f"int8 runs on a CPU, not on {self.device}. Remove 'precision' or 'device'")
        return self
