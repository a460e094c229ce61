"""What a run holds from its first step to its last."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.progress import log
from curation_pipeline.stages.run import Run
from curation_pipeline.store.workdir import WorkFolder


def resource_key(config: ProjectConfig, name: str) -> str:
    return f"{config.key_prefix}_{name}"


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
        with ExitStack() as held:
            with logging_to(context.log):
                held.enter_context(WorkFolder(config.work_path).lock())
            yield Run(config, getattr(context.resources, gpu))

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
