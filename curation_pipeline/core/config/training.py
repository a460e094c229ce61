"""Settings for training a reward model, and for evaluating it.

A *judgement* is one answer by one rater. The *hard subset* is the part of them that is most worth training on.

A field's `description` is its help in Dagster's Launchpad, where `train` can be overridden for one run.
"""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings


class FinetuneSettings(Settings):
    """The section `train.finetune`: training the encoder's last blocks together with the heads."""

    image_blocks: int = Field(4, ge=0, description="How many of the image tower's last blocks are trained.")
    text_blocks: int = Field(0, ge=0, description="How many of the text tower's last blocks are trained.")
    lora_rank: int | None = Field(None, ge=1, description="Trains LoRA adapters of this rank in those blocks instead.")
    epochs: float = Field(4, gt=0, description="Passes over the training judgements.")
    steps: int | None = Field(None, ge=1, description="The length in steps, in place of epochs.")
    batch_size: int = Field(32, ge=1, description="Judgements in a step, over all processes and accumulated parts.")
    accumulate: int = Field(1, ge=1, description="In how many parts each process runs its share of a step.")
    learning_rate: float | None = Field(None, gt=0, description="For the encoder. Unset, it suits the kind of encoder.")
    head_learning_rate: float = Field(1e-4, ge=0, description="For the heads.")
    weight_decay: float = Field(0.05, ge=0, description="AdamW's weight decay.")
    schedule: Literal["cosine", "constant"] = Field("cosine", description="The learning rate after the warm-up.")
    warmup_steps: int | None = Field(None, ge=0, description="Steps over which the learning rate rises.")
    clip_norm: float | None = Field(1.0, gt=0, description="The largest norm of the gradient.")
    gradient_checkpointing: bool = Field(False, description="Whether to trade time for memory.")
    hard_fraction: float = Field(1, gt=0, le=1, description="The share of each batch, hardest first, to learn from.")
    evaluate_every: int | None = Field(None, ge=1, description="Steps between two checks on the validation rows.")

    @model_validator(mode="after")
    def _require_blocks_to_train(self) -> Self:
        if not (self.image_blocks or self.text_blocks):
            raise ValueError(
                "image_blocks and text_blocks are both 0, which leaves nothing to fine-tune. Use mode: head"
            )
        return self


class TrainSettings(Settings):
    """The section `train`. A *head* is the small model that turns the encoder's features into a score."""

    mode: Literal["head", "finetune"] = Field("head", description="Whether the encoder is trained too.")
    data: Literal["auto", "subset", "cleaned", "all"] | None = Field(None, description="Which judgements to train on.")
    finetune: FinetuneSettings = Field(FinetuneSettings(), description="Settings for the mode finetune.")
    head: Literal["linear", "mlp", "residual_mlp"] = Field("linear", description="The head's architecture.")
    l2: float | None = Field(None, gt=0, description="The ridge penalty. Unset, it is chosen on held-out rows.")
    balance_ratings: bool = Field(False, description="Whether rare ratings count more.")
    balance_target: int | None = Field(None, ge=1, description="The count that each bin of ratings is brought up to.")
    max_repeats: float = Field(10, ge=1, description="The most that balancing repeats a rating.")
    weights: str | None = Field(
        None,
        pattern=r"^(inverse_source_size|sqrt:.+)$",
        description="How judgements are weighted: inverse_source_size, or sqrt:<column>.",
    )
    # The rest apply where the head is trained in steps.
    hidden: int = Field(256, ge=1, description="The width of an MLP.")
    batch_size: int = Field(128, ge=1, description="Judgements in a step of an MLP.")
    learning_rate: float = Field(2e-3, gt=0, description="The learning rate of an MLP.")
    max_epochs: int | None = Field(None, ge=1, description="The most passes of an MLP over its judgements.")
    n_pool: int = Field(50, ge=1, description="How many batches are sorted together by the size of their groups.")
    num_samples: int | None = Field(None, ge=1, description="How many judgements are drawn in an epoch.")
    drop_last: bool = Field(False, description="Whether an epoch's last, smaller batch is left out.")

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Returns the settings that a checkpoint recorded. Earlier releases wrote the default head as `auto`."""
        if stored.get("head") == "auto":
            stored = stored | {"head": "linear"}
        return cls(**stored)

    @property
    def training_data(self) -> str:
        """The setting `data`, with its default filled in: `all` when fine-tuning, and else `auto`.

        `all` is every training judgement, `cleaned` leaves out those that look wrong, and `subset` is the hard subset.
        With `auto`, training chooses for itself.
        """
        if self.data:
            return self.data
        return "all" if self.mode == "finetune" else "auto"

    @field_validator("head", mode="before")
    @classmethod
    def _refuse_auto_head(cls, given: Any) -> Any:
        if given == "auto":
            raise ValueError("'auto' has been removed. It always meant linear, which is the default: leave 'head' out")
        return given


class EvaluationSettings(Settings):
    """The section `evaluation`.

    Attributes:
        compare: Whether to train and compare the *arms*, which are heads fitted to different parts of the judgements,
            and to draw the learning curve.
        random_seeds: How many random subsets the hard subset is compared with.
        max_rows: The most questions that the comparison and cross-validation train on.
        bootstrap: How many resamples each confidence interval rests on.
        by: Columns by whose values the metrics are broken down.
    """

    compare: bool = True
    random_seeds: int = Field(3, ge=1)
    max_rows: int = Field(20_000, ge=10)
    bootstrap: int = Field(500, ge=0)
    by: list[str] = []

    @field_validator("by", mode="before")
    @classmethod
    def _accept_one_column(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given
