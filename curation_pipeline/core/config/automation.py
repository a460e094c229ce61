"""Settings for runs that nobody starts by hand."""

from pydantic import Field

from curation_pipeline.core.config.base import Settings


class AutomationSettings(Settings):
    """The section `automation`: the sensor that starts a run when files change, the schedule, and the webhook.

    Attributes:
        watch: Whether the sensor starts switched on.
        interval_seconds: The time between two of its looks at the files.
        settle_seconds: How long nothing must change before it starts a run.
        schedule: A cron line on which the whole graph runs, in `timezone`.
        webhook: Where a failure is posted: a URL, or `env:NAME` for the one in that environment variable.
    """

    watch: bool = True
    interval_seconds: int = Field(30, ge=1)
    settle_seconds: float = Field(20, ge=0)
    schedule: str | None = None
    timezone: str = "UTC"
    webhook: str | None = Field(None, pattern=r"^(https?://|env:)\S+$")
