"""The project file."""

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
DEFAULT_CROPS, _MOST_CROPS = 1, 16


class ProjectConfig(Settings):
    name: str | None = Field(None, min_length=1)
    workdir: str = "work"
    cache: str | None = None
    images: list[ImageSourceSettings] = Field(min_length=1)
    encoder: str | tuple[str, ...] = DEFAULT_ENCODER
    detail: int = Field(0, ge=0, le=_MOST_CROPS)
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

    @model_validator(mode="before")
    @classmethod
    def _keys_in_their_places(cls, given: Any) -> Any:
        """A real key in the wrong place would otherwise be taken for a slip in spelling another."""
        top = cls.attributes_by_key()
        sections = {
            name: field.default.attributes_by_key()
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings)
        }
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if key not in top and (homes := [f"'{name}'" for name, keys in sections.items() if key in keys]):
                raise ValueError(f"unknown key '{key}'. It belongs under {' or '.join(homes)}.")
            for inner in value if key in sections and isinstance(value, Mapping) else ():
                if inner in top and inner not in sections[key]:
                    raise ValueError(f"{key}: unknown key '{inner}'. It belongs at the top level, not indented.")
        return given

    @field_validator("images", "feedback", "plugins", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [] if given is None else given if isinstance(given, list) else [given]

    @field_validator("encoder", mode="before")
    @classmethod
    def _distinct_names(cls, given: Any) -> Any:
        names = list(given) if isinstance(given, list | tuple) else [given]
        if not (names and all(isinstance(name, str) for name in names)):
            raise ValueError(f"should be an encoder's name or a list of names, not {given!r}")
        if any(re.search(r",\s*(hf|open_clip|timm):", name) for name in names):
            raise ValueError("write several encoders as a list in brackets: [first, second]")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"'{twice[0]}' is listed twice. Remove one")
        return names[0] if len(names) == 1 else given

    @field_validator("detail", mode="before")
    @classmethod
    def _count_of_crops(cls, given: Any) -> Any:
        return DEFAULT_CROPS if given is True else given or 0

    @model_validator(mode="after")
    def _can_be_tuned(self) -> Self:
        if self.train.mode == "finetune" and not self.checkpoint:
            if len(self.encoders) > 1:
                raise ValueError(CANNOT_FINETUNE_SEVERAL_ENCODERS)
            if self.compute.is_int8:
                raise ValueError(CANNOT_FINETUNE_INT8)
        return self

    @property
    def encoders(self) -> tuple[str, ...]:
        return (self.encoder,) if isinstance(self.encoder, str) else self.encoder

    def located_at(self, file: Path, overridden_file_version: str | None = None) -> Self:
        """The same settings, with their paths relative to this file."""
        moved = self.model_copy()
        moved._file = file
        moved._overridden_file_version = overridden_file_version
        return moved

    @property
    def overridden_file_version(self) -> str | None:
        """The version of the project file, if a program replaced some of its settings for one run."""
        return self._overridden_file_version

    @property
    def file(self) -> Path:
        return self._file

    @property
    def root(self) -> Path:
        return self._file.parent

    @property
    def key_prefix(self) -> str:
        """The project's name in the letters that Dagster allows."""
        return key_prefix(self.name or self.root.resolve().name)

    @property
    def work_path(self) -> Path:
        return self.resolve(self.workdir)

    @property
    def answers_path(self) -> Path:
        return self.resolve(self.answers)

    @property
    def cache_path(self) -> Path:
        """For an fsspec URL, a `UPath`."""
        if self.cache and "://" in self.cache:
            from upath import UPath

            return cast(Path, UPath(self.cache))
        return self.resolve(self.cache) if self.cache else self.work_path / "cache"

    @property
    def named_checkpoints(self) -> list[Path]:
        return [self.resolve(path) for path in (self.losses.checkpoint, self.start_from, self.checkpoint) if path]

    def resolve(self, path: str) -> Path:
        return resolve_path(self.root, path)


def resolve_path(root: Path, path: str) -> Path:
    """A path from a project file, which may have been typed on Windows."""
    return root / os.path.expanduser(path.replace("\\", "/"))


def key_prefix(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"\W", "_", plain) or "project"
