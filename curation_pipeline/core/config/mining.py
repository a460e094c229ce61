"""Settings for finding what matters in the data: losses, review, selection, what to label next, and curation.

A *judgement* is one answer by one rater, and its *aspect* is what is judged, such as quality. A *head* is the small
model that turns an image's embedding into a score. *Novelty* is how unlike the training images an image is.

A field's `description` is its help in Dagster's Launchpad, where `select` and `curate` can be overridden for one run.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings
from curation_pipeline.errors import did_you_mean

DEFAULT_TOP_RATIO = 0.3
DEFAULT_MIN_PERCENTILE = 50  # where `curate` does not say how many images to keep
IMAGE_ISSUE_NAMES = ("blank", "dark", "bright", "blurry", "small", "odd_shape", "near_duplicate", "outlier")


class LossSettings(Settings):
    """The section `losses`: what gives each judgement its loss.

    By default that is a head which was trained on the other folds. The keys from `score_file` on are those of
    Data-Juicer's image_ohem_selector.

    Attributes:
        folds: How many folds there are, for these losses and for cross-validation.
        checkpoint: An earlier checkpoint that scores in place of the folds' heads.
        score_file: A user's Python file that computes the losses instead.
        score_function: The name of the function in it that scores a batch, or from Python the function itself.
        model_function: Likewise for the function that makes its model.
        model_kwargs: Keyword arguments for `model_function`, as `score_kwargs` are for `score_function`.
        batch_size: Rows in one call of `score_function`.
        image_key: The key under which a row that it is given has its images' paths.
        image_bytes_key: The key for the bytes of images that are not files.
        loss_field: A second name for the column `loss` in the resulting tables.
    """

    folds: int = Field(5, ge=2)
    checkpoint: str | None = None
    score_file: str | None = None
    score_function: str | Callable[..., Any] = "score_fn"
    model_function: str | Callable[..., Any] = "model_factory"
    model_kwargs: dict[str, Any] = {}
    score_kwargs: dict[str, Any] = {}
    batch_size: int = Field(8, ge=1)
    image_key: str = "images"
    image_bytes_key: str = "image_bytes"
    loss_field: str = "loss"

    @property
    def uses_score_function(self) -> bool:
        """Whether the losses come from the user's own function, in a score file or given from Python."""
        return bool(self.score_file) or callable(self.score_function)

    @model_validator(mode="after")
    def _require_one_scorer(self) -> Self:
        if self.checkpoint and self.uses_score_function:
            raise ValueError("give either 'checkpoint' or 'score_file', not both")
        return self


class ReviewSettings(Settings):
    """The section `review`: finding labels that look wrong.

    Attributes:
        threshold: The probability of being wrong from which a label is flagged. Unset, each source gets its own.
        decisions: A glob for the files that hold a person's decisions on flagged labels.
        duplicate_cosine: How alike the edges of two images must be for them to be versions of one picture.
    """

    threshold: float | None = Field(None, gt=0, le=1)
    decisions: str = "review_decisions*.json"
    duplicate_cosine: float = Field(0.8, gt=0, le=1)


class SelectSettings(Settings):
    """The section `select`: how the hard subset, the judgements most worth training on, is chosen."""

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
        1, ge=1, description="The fewest rounds in which the subset is chosen. A head is trained between rounds."
    )
    quota_by: Literal["source", "class", "rating_bin"] | None = Field(
        None, description="What the subset is divided by. Each part gets an equal share, or the one in quotas."
    )
    quotas: dict[str, Annotated[float, Field(ge=0)]] = Field({}, description="The relative share of each part.")
    max_per_prompt: int | None = Field(None, ge=1, description="The most judgements to keep for one prompt.")

    def subset_size(self, total: int) -> int:
        """Returns how many of `total` judgements to keep: the smaller of what `top_ratio` and `topk` allow.

        With neither set, the default share applies.
        """
        if self.top_ratio is not None:
            share = self.top_ratio
        elif self.topk is not None:
            share = 1
        else:
            share = DEFAULT_TOP_RATIO
        size_by_share = int(Fraction(str(share)) * total)  # in exact arithmetic: with floats, 0.29 of 100 is 28
        return size_by_share if self.topk is None else min(size_by_share, self.topk)

    @model_validator(mode="after")
    def _require_quota_by_with_quotas(self) -> Self:
        if self.quotas and not self.quota_by:
            raise ValueError("'quotas' needs 'quota_by': source, class or rating_bin")
        return self


class LabelNextSettings(Settings):
    """The section `label_next`: the questions that are most worth asking a rater.

    Attributes:
        budget: How many questions to propose.
        kind: Whether they are single images or pairs.
        pairs: Whether the two images of a pair must share their prompt.
        repeats: The share of the budget for questions that already have answers. Unset, the data decide.
        aspect: The aspect to ask about. Unset, the checkpoint's default one.
    """

    budget: int = Field(100, ge=0)
    kind: Literal["auto", "image", "pair"] = "auto"
    pairs: Literal["auto", "same_prompt", "any"] = "auto"
    repeats: float | None = Field(None, ge=0, le=1)
    aspect: str | None = None


class CurateSettings(Settings):
    """The section `curate`: which images are kept. Every rule that is given applies; with none, the better half is."""

    aspect: str | None = Field(None, description="The aspect to curate by.")
    min_score: float | None = Field(None, description="The lowest score to keep.")
    min_percentile: float | None = Field(None, ge=0, le=100, description="The lowest percentile to keep.")
    max_novelty: float | None = Field(None, ge=0, le=100, description="The highest novelty to keep.")
    best_per_prompt: int | None = Field(None, ge=1, description="The most images to keep for one prompt.")
    topk: int | None = Field(None, ge=0, description="The most images to keep, of those that the other rules leave.")
    class_: str | None = Field(None, alias="class", description="The class to keep.")
    drop_issues: list[str] = Field(
        [], description="Leaves out images with these issues. With near_duplicate, each picture's original is kept."
    )

    removed_keys: ClassVar[dict[str, str]] = {
        "drop_near_duplicates": "If it was true, write 'drop_issues: [near_duplicate]' instead. If not, delete it"
    }

    @field_validator("drop_issues", mode="before")
    @classmethod
    def _accept_one_issue(cls, given: Any) -> Any:
        if isinstance(given, str):
            return [given]
        return given or []

    @field_validator("drop_issues")
    @classmethod
    def _require_known_issues(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in IMAGE_ISSUE_NAMES:
                raise ValueError(f"there is no issue '{name}'. {did_you_mean(name, IMAGE_ISSUE_NAMES)}")
        return names
