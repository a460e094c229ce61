"""The settings of a whole project, as its project file holds them.

An *encoder* is the pretrained model that turns an image into features, and a *head* the small model that turns those
into a score. A *checkpoint* is a folder of trained heads. An *asset* is one step of the pipeline.
"""

import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, cast

from pydantic import Field, PrivateAttr, field_validator, model_validator

from curation_pipeline.core.config.automation import AutomationSettings
from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.config.inputs import CheckSettings, FeedbackSettings, ImageSourceSettings, SplitSettings
from curation_pipeline.core.config.mining import (
    CurateSettings,
    LabelNextSettings,
    LossSettings,
    ReviewSettings,
    SelectSettings,
)
from curation_pipeline.core.config.training import EvaluationSettings, TrainSettings

DEFAULT_ENCODER = "hf:google/siglip-base-patch16-224"
CANNOT_FINETUNE_SEVERAL_ENCODERS = (
    "Fine-tuning takes one encoder. Name only one under 'encoder', or set train.mode to head."
)
CANNOT_FINETUNE_INT8 = "An encoder in int8 cannot be fine-tuned. Remove compute.precision, or set train.mode to head."
_DEFAULT_DETAIL_CROPS = 1
_MAX_DETAIL_CROPS = 16
_SECOND_ENCODER_AFTER_COMMA = re.compile(r",\s*(hf|open_clip|timm):")


class ProjectConfig(Settings):
    """All of a project's settings, and the paths that follow from them. Paths are relative to the project file.

    Attributes:
        name: Begins the keys of the project's Dagster assets. Unset, it is the folder's name.
        workdir: The work folder, which holds every output.
        cache: The folder or URL of the embedding cache, which projects may share. Unset, it lies in the work folder.
        encoder: The pretrained model that embeds the images, or several whose features are used side by side.
        detail: How many crops at the image's own resolution are embedded too.
        flip: Whether mirrored images are embedded too, for training.
        prompts: Whether scores depend on the images' prompts, where there are any.
        phrases: Whether each prompt is also read phrase by phrase.
        start_from: A checkpoint with an imported head, from which training starts.
        checkpoint: A checkpoint or another project to score with. This project then trains none.
        answers: The folder in which the app keeps the answers that it is given.
        seed: For folds, selection and training. Splits do not depend on it.
        plugins: Python files that register the user's own kinds, strategies and the like.
    """

    name: str | None = Field(None, min_length=1)
    workdir: str = "work"
    cache: str | None = None
    images: list[ImageSourceSettings] = Field(min_length=1)
    encoder: str | tuple[str, ...] = DEFAULT_ENCODER
    detail: int = Field(0, ge=0, le=_MAX_DETAIL_CROPS)
    flip: bool = False
    prompts: bool = True
    phrases: bool = False
    start_from: str | None = None
    checkpoint: str | None = Field(None, min_length=1)
    feedback: list[FeedbackSettings] = []
    answers: str = Field("curation_answers", min_length=1)
    losses: LossSettings = LossSettings()
    review: ReviewSettings = ReviewSettings()
    select: SelectSettings = SelectSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    label_next: LabelNextSettings = LabelNextSettings()
    curate: CurateSettings = CurateSettings()
    split: SplitSettings = SplitSettings()
    checks: CheckSettings = CheckSettings()
    compute: ComputeSettings = ComputeSettings()
    automation: AutomationSettings = AutomationSettings()
    seed: int = Field(0, ge=0)
    plugins: list[str] = []

    _file: Path = PrivateAttr(default_factory=lambda: Path("curation.yaml").absolute())
    _overridden_file_version: str | None = PrivateAttr(None)

    def located_at(self, file: Path, overridden_file_version: str | None = None) -> Self:
        """Returns the same settings as those of this project file, to which their paths are then relative.

        Args:
            overridden_file_version: A hash of that file, if a program has replaced some of its settings.
        """
        located = self.model_copy()
        located._file = file
        located._overridden_file_version = overridden_file_version
        return located

    def resolve(self, path: str) -> Path:
        """Returns a path from the project file as an absolute one."""
        return resolve_path(self.root, path)

    @property
    def file(self) -> Path:
        """The project file."""
        return self._file

    @property
    def root(self) -> Path:
        """The folder that holds the project file."""
        return self._file.parent

    @property
    def overridden_file_version(self) -> str | None:
        """A hash of the project file, if a program replaced some of its settings for one run. Otherwise None."""
        return self._overridden_file_version

    @property
    def encoders(self) -> tuple[str, ...]:
        """The names under `encoder`, whether there is one or several."""
        return (self.encoder,) if isinstance(self.encoder, str) else self.encoder

    @property
    def key_prefix(self) -> str:
        """The project's name in the characters that Dagster allows in keys."""
        return to_key_prefix(self.name or self.root.resolve().name)

    @property
    def work_path(self) -> Path:
        """The work folder, which holds every output."""
        return self.resolve(self.workdir)

    @property
    def answers_path(self) -> Path:
        """The folder of the answers that were given in the app."""
        return self.resolve(self.answers)

    @property
    def cache_path(self) -> Path:
        """The folder of the embedding cache. For an fsspec URL it is a `UPath`, which behaves like a Path."""
        if not self.cache:
            return self.work_path / "cache"
        if "://" in self.cache:
            from upath import UPath

            return cast(Path, UPath(self.cache))
        return self.resolve(self.cache)

    @property
    def named_checkpoints(self) -> list[Path]:
        """The paths of all the checkpoints that the settings name, which `curation gc` must spare."""
        return [self.resolve(path) for path in (self.losses.checkpoint, self.start_from, self.checkpoint) if path]

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_keys(cls, given: Any) -> Any:
        """Raises an error that says where a key belongs, if it is known but stands at the wrong level.

        It would otherwise be reported as a misspelling of some other key.
        """
        if not isinstance(given, Mapping):
            return given
        top_level_keys = cls.attributes_by_key()
        keys_by_section = {
            name: field.default.attributes_by_key()
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings)
        }
        for key, value in given.items():
            sections_with_key = [f"'{section}'" for section, keys in keys_by_section.items() if key in keys]
            if key not in top_level_keys and sections_with_key:
                raise ValueError(f"unknown key '{key}'. It belongs under {' or '.join(sections_with_key)}.")
            if key not in keys_by_section or not isinstance(value, Mapping):
                continue
            for inner_key in value:
                if inner_key in top_level_keys and inner_key not in keys_by_section[key]:
                    raise ValueError(f"{key}: unknown key '{inner_key}'. It belongs at the top level, not indented.")
        return given

    @field_validator("images", "feedback", "plugins", mode="before")
    @classmethod
    def _accept_one_entry(cls, given: Any) -> Any:
        if given is None:
            return []
        return given if isinstance(given, list) else [given]

    @field_validator("encoder", mode="before")
    @classmethod
    def _require_distinct_encoder_names(cls, given: Any) -> Any:
        """Refuses anything but one name or a list of different names. A list of one becomes that name."""
        names = list(given) if isinstance(given, list | tuple) else [given]
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f"should be an encoder's name or a list of names, not {given!r}")
        if any(_SECOND_ENCODER_AFTER_COMMA.search(name) for name in names):
            raise ValueError("write several encoders as a list in brackets: [first, second]")
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"'{name}' is listed twice. Remove one")
        return names[0] if len(names) == 1 else given

    @field_validator("detail", mode="before")
    @classmethod
    def _accept_true_or_false_for_crops(cls, given: Any) -> Any:
        """Reads `detail: true` as the default number of crops, and false or null as none."""
        if given is True:
            return _DEFAULT_DETAIL_CROPS
        return given or 0

    @model_validator(mode="after")
    def _require_encoder_that_can_be_finetuned(self) -> Self:
        will_finetune = self.train.mode == "finetune" and not self.checkpoint
        if will_finetune and len(self.encoders) > 1:
            raise ValueError(CANNOT_FINETUNE_SEVERAL_ENCODERS)
        if will_finetune and self.compute.is_int8:
            raise ValueError(CANNOT_FINETUNE_INT8)
        return self


def resolve_path(root: Path, path: str) -> Path:
    """Returns a path that a user wrote, taken from `root` unless it is absolute. It may have `~` or backslashes."""
    return root / os.path.expanduser(path.replace("\\", "/"))


def to_key_prefix(name: str) -> str:
    """Returns a name in the characters that Dagster allows in keys: ASCII letters, digits and underscores."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()  # é becomes e
    return re.sub(r"\W", "_", ascii_name) or "project"
