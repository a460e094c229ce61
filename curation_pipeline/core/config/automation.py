"""Settings for runs that nobody starts."""

from pydantic import Field

from curation_pipeline.core.config.base import Settings


class AutomationSettings(Settings):
    watch: bool = True
    interval_seconds: int = Field(30, ge=1)
    settle_seconds: float = Field(20, ge=0)
    schedule: str | None = None
    timezone: str = "UTC"
    webhook: str | None = Field(None, pattern=r"^(https?://|env:)\S+$")
