"""Settings for losses, review, selection, training and evaluation."""

from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.errors import did_you_mean

DEFAULT_TOP_RATIO = 0.3
IMAGE_ISSUE_NAMES = ("blank", "dark", "bright", "blurry", "small", "odd_shape", "near_duplicate", "outlier")


class LossSettings(Settings):
    folds: int = Field(5, ge=2)
    checkpoint: str | None = None
    # The keys of Data-Juicer's image_ohem_selector.
    score_file: str | None = None
    score_function: str | Callable[..., Any] = "score_fn"
    model_function: str | Callable[..., Any] = "model_factory"
    model_kwargs: dict[str, Any] = {}
    score_kwargs: dict[str, Any] = {}
    batch_size: int = Field(8, ge=1)
    image_key: str = "images"
    image_bytes_key: str = "image_bytes"
    loss_field: str = "loss"

    @model_validator(mode="after")
    def _one_scorer(self) -> Self:
        if self.checkpoint and self.uses_score_function:
            raise ValueError("give either 'checkpoint' or 'score_file', not both")
        return self

    @property
    def uses_score_function(self) -> bool:
        return bool(self.score_file) or callable(self.score_function)


class ReviewSettings(Settings):
    threshold: float | None = Field(None, gt=0, le=1)
    decisions: str = "review_decisions*.json"
    duplicate_cosine: float = Field(0.8, gt=0, le=1)


class SelectSettings(Settings):
    strategy: str | None = Field(None, description="How the subset is chosen.")
    top_ratio: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of the training judgements to keep. With topk too, the smaller count holds.",
    )
    topk: int | None = Field(
        None, ge=0, description="How many judgements to keep. With top_ratio too, the smaller count holds."
    )
    rounds: int = Field(
        1, ge=1, description="In how many rounds at least the subset is chosen, with training between them."
    )
    quota_by: Literal["source", "class", "rating_bin"] | None = Field(
        None, description="What to give equal shares of the subset, or the shares in quotas."
    )
    quotas: dict[str, Annotated[float, Field(ge=0)]] = Field({}, description="The relative share of each part.")
    max_per_prompt: int | None = Field(None, ge=1, description="The most judgements of one prompt.")

    @model_validator(mode="after")
    def _quotas_say_of_what(self) -> Self:
        if self.quotas and not self.quota_by:
            raise ValueError("'quotas' needs 'quota_by': source, class or rating_bin")
        return self

    def subset_size(self, total: int) -> int:
        """In exact arithmetic: 0.29 of 100 is 29."""
        share = self.top_ratio if self.top_ratio is not None else DEFAULT_TOP_RATIO if self.topk is None else 1
        by_ratio = int(Fraction(str(share)) * total)
        return by_ratio if self.topk is None else min(by_ratio, self.topk)


class LabelNextSettings(Settings):
    budget: int = Field(100, ge=0)
    kind: Literal["auto", "image", "pair"] = "auto"
    pairs: Literal["auto", "same_prompt", "any"] = "auto"
    repeats: float | None = Field(None, ge=0, le=1)  # the share of the budget for questions that have answers
    aspect: str | None = None


class CurateSettings(Settings):
    """Every rule that is given applies. With none, the better half is kept."""

    aspect: str | None = Field(None, description="The aspect to curate by.")
    min_score: float | None = Field(None, description="The lowest score to keep.")
    min_percentile: float | None = Field(None, ge=0, le=100, description="The lowest percentile to keep.")
    max_novelty: float | None = Field(None, ge=0, le=100, description="The highest novelty to keep.")
    best_per_prompt: int | None = Field(None, ge=1, description="The most images of one prompt.")
    topk: int | None = Field(None, ge=0, description="The most images to keep, of those that the other rules leave.")
    class_: str | None = Field(None, alias="class", description="The class to keep.")
    drop_issues: list[str] = Field([], description="Issues from image_issues. Of versions, the original is kept.")

    removed_keys: ClassVar[dict[str, str]] = {
        "drop_near_duplicates": "In place of 'true', write 'drop_issues: [near_duplicate]'. 'false' needs nothing"
    }

    @field_validator("drop_issues", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []

    @field_validator("drop_issues")
    @classmethod
    def _known_issues(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in IMAGE_ISSUE_NAMES:
                raise ValueError(f"there is no issue '{name}'. {did_you_mean(name, IMAGE_ISSUE_NAMES)}")
        return names
