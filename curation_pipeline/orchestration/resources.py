"""The device and the project's work folder, as Dagster resources."""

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
_COMPUTE_SETTINGS = ("device", "batch_size", "workers", "processes")  # those that a `GPUResource` can replace


def resource_key(config: ProjectConfig, name: str) -> str:
    """Returns the Dagster key of one of the project's resources, such as `gpu_pets`.

    The project comes last, since a key must be an identifier and the project's name may start with a digit.
    """
    return f"{name}_{config.key_prefix}"


def _compute_field(setting: str, meaning: str) -> Any:
    """Returns an optional field, with its help, that replaces one of the project's `compute` settings."""
    return Field(None, description=f"{meaning} Left out, the project file's `compute.{setting}` applies.")


class GPUResource(dg.ConfigurableResource):
    """Picks CUDA, MPS or the CPU, loads a model once, and locks the device for each step that uses it."""

    device: str | None = _compute_field("device", "auto, cpu, mps, cuda or cuda:N.")
    batch_size: int | None = _compute_field("batch_size", "Images at once.")
    workers: int | None = _compute_field("workers", "Cores that decode.")
    processes: int | None = _compute_field("processes", "Copies of the model.")
    project: dg.ResourceDependency[Any] = UNBOUND

    def accelerator(self, settings: ComputeSettings) -> Accelerator:
        """Returns the object that assets use the device through. A subclass may return one of its own."""
        return Accelerator(settings)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Accelerator]:
        """Yields an accelerator with the project's `compute` settings, changed by this resource's, then frees it."""
        changes = {name: getattr(self, name) for name in _COMPUTE_SETTINGS if getattr(self, name) is not None}
        with plain_failures():
            settings = self.project.compute.override(changes)
        with self.accelerator(settings) as accelerator:
            yield accelerator


class ProjectResource(dg.ConfigurableResource):
    """The project's work folder, locked against other runs. It tells the webhook of a failure."""

    project: dg.ResourceDependency[Any] = UNBOUND

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Run]:
        """Waits for the project's lock, and yields the `Run` that assets work in. Then it reports any failed steps."""
        run = Run(self.project, context.run.run_id if context.run else None)
        with ExitStack() as locks:
            with logging_to(context.log), plain_failures():
                locks.enter_context(run.locked(lambda: self._free_pool_slots_for_lock_holder(context)))
            try:
                yield run
            finally:
                if context.instance and context.run:
                    with logging_to(context.log):
                        report_failed_steps(run.config, context.instance, context.run.run_id)

    def _free_pool_slots_for_lock_holder(self, context: dg.InitResourceContext) -> None:
        """Frees this run's concurrency slots if it is waiting for the lock while one of the project's jobs is running.

        A *slot* is a turn in Dagster's pool of steps that may use the GPU. Without this, the two runs could wait for
        each other: such a job holds the lock as it waits for a slot, while a step in a process of its own holds a slot
        as it waits for the lock.
        """
        instance = context.instance
        if not (instance and context.run and instance.event_log_storage.supports_global_concurrency_limits):
            return
        running = dg.RunsFilter(tags={PROJECT_TAG: self.project.key_prefix}, statuses=[dg.DagsterRunStatus.STARTED])
        other_runs = set(instance.get_run_ids(running)) - {context.run.run_id}
        if other_runs:
            instance.event_log_storage.free_concurrency_slots_for_run(context.run.run_id)
