"""The device and the project, as configurable resources."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dagster as dg
from pydantic import Field

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.orchestration.reporting import logging_to, plain_failures
from curation_pipeline.orchestration.webhook import report_failed_steps

PROJECT_TAG = "curation/project"  # on the runs of a project's own jobs
UNBOUND: Any = None  # stands for the project's settings until `build_definitions` fills them in
_OR_THE_FILES = "Left out, the project file's `compute.{}` applies."


def resource_key(config: ProjectConfig, name: str) -> str:
    """The project comes last: a key must be an identifier, and its name may start with a digit."""
    return f"{name}_{config.key_prefix}"


class GPUResource(dg.ConfigurableResource):
    """Picks CUDA, MPS or the CPU, loads a model once, and locks the device for each step that uses it."""

    device: str | None = Field(None, description="auto, cpu, mps, cuda or cuda:N. " + _OR_THE_FILES.format("device"))
    batch_size: int | None = Field(None, description="Images at once. " + _OR_THE_FILES.format("batch_size"))
    workers: int | None = Field(None, description="Cores that decode. " + _OR_THE_FILES.format("workers"))
    processes: int | None = Field(None, description="Copies of the model. " + _OR_THE_FILES.format("processes"))
    project: dg.ResourceDependency[Any] = UNBOUND

    def accelerator(self, settings: ComputeSettings) -> Accelerator:
        return Accelerator(settings)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Accelerator]:
        given = {name: getattr(self, name) for name in ("device", "batch_size", "workers", "processes")}
        with plain_failures():
            settings = self.project.compute.override({name: own for name, own in given.items() if own is not None})
        with self.accelerator(settings) as accelerator:
            yield accelerator


class ProjectResource(dg.ConfigurableResource):
    """The project's work folder, locked against other runs. It tells the webhook of a failure."""

    project: dg.ResourceDependency[Any] = UNBOUND

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Run]:
        run = Run(self.project, context.run.run_id if context.run else None)
        with ExitStack() as held:
            with logging_to(context.log), plain_failures():
                held.enter_context(run.locked(lambda: self._give_way(context)))
            try:
                yield run
            finally:
                if context.instance and context.run:
                    with logging_to(context.log):
                        report_failed_steps(run.config, context.instance, context.run.run_id)

    def _give_way(self, context: dg.InitResourceContext) -> None:
        """Frees this run's pool slots while a run of the project's own jobs has the lock.

        That run holds the lock as it waits for a slot, and a step in a process of its own does the reverse.
        """
        if context.instance and context.run and context.instance.event_log_storage.supports_global_concurrency_limits:
            going = dg.RunsFilter(tags={PROJECT_TAG: self.project.key_prefix}, statuses=[dg.DagsterRunStatus.STARTED])
            if set(context.instance.get_run_ids(going)) - {context.run.run_id}:
                context.instance.event_log_storage.free_concurrency_slots_for_run(context.run.run_id)
