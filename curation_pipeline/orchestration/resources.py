"""What a run holds from its first step to its last."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.orchestration.io_managers import plain_failures
from curation_pipeline.orchestration.webhook import report_failed_steps
from curation_pipeline.progress import log
from curation_pipeline.stages.run import Run


def resource_key(config: ProjectConfig, name: str) -> str:
    """The project comes last: a key must be an identifier, and its name may start with a digit."""
    return f"{name}_{config.key_prefix}"


def gpu_resource(config: ProjectConfig) -> dg.ResourceDefinition:
    @dg.resource(description="Picks CUDA, MPS or the CPU and the precision, loads a model once, and locks the device.")
    def gpu() -> Iterator[Accelerator]:
        with Accelerator(config.compute) as accelerator:
            yield accelerator

    return gpu


def project_resource(config: ProjectConfig) -> dg.ResourceDefinition:
    gpu = resource_key(config, "gpu")

    @dg.resource(required_resource_keys={gpu}, description="The project's work folder, locked against other runs.")
    def project(context: dg.InitResourceContext) -> Iterator[Run]:
        run = Run(config, getattr(context.resources, gpu))
        with ExitStack() as held:
            with logging_to(context.log), plain_failures():
                held.enter_context(run.locked())
            try:
                yield run
            finally:
                if context.instance and context.run:
                    with logging_to(context.log):
                        report_failed_steps(config, context.instance, context.run.run_id)

    return project


@contextmanager
def logging_to(target: logging.Logger | None) -> Iterator[None]:
    """Sends progress and warnings from the layers below into the run's log."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if target is not None:
                target.log(record.levelno, record.getMessage())

    handler, level, propagates = Forward(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
