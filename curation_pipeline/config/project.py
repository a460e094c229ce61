"""The project file."""

import re
import unicodedata
from pathlib import Path
from typing import Any, Self, cast

from pydantic import Field, PrivateAttr, field_validator

from curation_pipeline.config.automation import AutomationSettings
from curation_pipeline.config.base import Settings
from curation_pipeline.config.compute import ComputeSettings
from curation_pipeline.config.inputs import CheckSettings, FeedbackSettings, ImageSourceSettings, SplitSettings
from curation_pipeline.config.learning import (
    CurateSettings,
    EvaluationSettings,
    LabelNextSettings,
    LossSettings,
    ReviewSettings,
    SelectSettings,
    TrainSettings,
)

DEFAULT_ENCODER = "hf:google/siglip-base-patch16-224"


class ProjectConfig(Settings):
    name: str | None = Field(None, min_length=1)
    workdir: str = "work"
    cache: str | None = None
    images: list[ImageSourceSettings] = Field(min_length=1)
    encoder: str = DEFAULT_ENCODER
    flip: bool = False
    prompts: bool = True
    start_from: str | None = None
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

    @field_validator("images", "feedback", "plugins", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [] if given is None else given if isinstance(given, list) else [given]

    def at(self, file: Path) -> Self:
        """The same settings, with their paths relative to this file."""
        moved = self.model_copy()
        moved._file = file
        return moved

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
        return [self.resolve(path) for path in (self.losses.checkpoint, self.start_from) if path]

    def resolve(self, path: str) -> Path:
        return resolve_path(self.root, path)


def resolve_path(root: Path, path: str) -> Path:
    """A path from a project file, which may have been typed on Windows."""
    return root / Path(path.replace("\\", "/")).expanduser()


def key_prefix(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"\W", "_", plain) or "project"
