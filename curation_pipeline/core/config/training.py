"""Settings for losses, review, selection, training and evaluation."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings


class FinetuneSettings(Settings):
    image_blocks: int = Field(4, ge=0)
    text_blocks: int = Field(0, ge=0)
    lora_rank: int | None = Field(None, ge=1)
    epochs: float = Field(4, gt=0)
    steps: int | None = Field(None, ge=1)
    batch_size: int = Field(32, ge=1)  # judgements a step, over all processes and accumulated parts
    accumulate: int = Field(1, ge=1)
    learning_rate: float | None = Field(None, gt=0)  # unset, it follows the kind of encoder
    head_learning_rate: float = Field(1e-4, ge=0)
    weight_decay: float = Field(0.05, ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_steps: int | None = Field(None, ge=0)
    clip_norm: float | None = Field(1.0, gt=0)
    gradient_checkpointing: bool = False
    hard_fraction: float = Field(1, gt=0, le=1)
    evaluate_every: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _tunes_something(self) -> Self:
        if not (self.image_blocks or self.text_blocks):
            raise ValueError(
                "image_blocks and text_blocks are both 0, which leaves nothing to fine-tune. Use mode: head"
            )
        return self


class TrainSettings(Settings):
    mode: Literal["head", "finetune"] = Field("head", description="Whether the encoder is trained too.")
    data: Literal["auto", "subset", "cleaned", "all"] | None = Field(None, description="Which judgements to train on.")
    finetune: FinetuneSettings = Field(FinetuneSettings(), description="Settings for the mode finetune.")
    head: Literal["linear", "mlp", "residual_mlp"] = Field("linear", description="The head's architecture.")
    l2: float | None = Field(None, gt=0, description="The ridge penalty. Unset, it is chosen on held-out rows.")
    balance_ratings: bool = Field(False, description="Whether rare ratings are drawn more often.")
    balance_target: int | None = Field(None, ge=1, description="The count that each bin of ratings is brought up to.")
    max_repeats: float = Field(10, ge=1, description="The most that balancing repeats a rating.")
    weights: str | None = Field(
        None, pattern=r"^(inverse_source_size|sqrt:.+)$", description="inverse_source_size, or sqrt:<column>."
    )
    # The rest apply where the head is trained in steps.
    hidden: int = Field(256, ge=1, description="The width of an MLP.")
    batch_size: int = Field(128, ge=1, description="Judgements in a step of an MLP.")
    learning_rate: float = Field(2e-3, gt=0, description="For an MLP.")
    max_epochs: int | None = Field(None, ge=1, description="For an MLP.")
    n_pool: int = Field(50, ge=1, description="How many batches are sorted together by the size of their groups.")
    num_samples: int | None = Field(None, ge=1, description="Draws in an epoch.")
    drop_last: bool = Field(False, description="Whether an epoch's last, smaller batch is left out.")

    @field_validator("head", mode="before")
    @classmethod
    def _refuse_auto_head(cls, given: Any) -> Any:
        if given == "auto":
            raise ValueError("'auto' has been removed. It always meant linear, which is the default: leave 'head' out")
        return given

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Returns the settings that a checkpoint recorded. Earlier releases wrote the default head as `auto`."""
        if stored.get("head") == "auto":
            stored = stored | {"head": "linear"}
        return cls(**stored)

    @property
    def training_data(self) -> str:
        return self.data or ("all" if self.mode == "finetune" else "auto")


class EvaluationSettings(Settings):
    compare: bool = True
    random_seeds: int = Field(3, ge=1)
    max_rows: int = Field(20_000, ge=10)
    bootstrap: int = Field(500, ge=0)
    by: list[str] = []

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given
