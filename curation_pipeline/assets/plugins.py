"""Which of the registered plug-ins a project uses."""

from collections.abc import Iterator
from typing import Any

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.registry import Registry
from curation_pipeline.encoders.spec import BACKENDS
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.sources import SOURCES
from curation_pipeline.mining.strategies import STRATEGIES
from curation_pipeline.mining.strategies.dispatch import strategy_name

Used = Iterator[tuple[Registry[Any], str]]


def readers(run: Run) -> Used:
    """Every container, since which of them are met is known only from the files."""
    yield from ((CONTAINERS, suffix) for suffix in CONTAINERS)
    schemes = {label.partition("://")[0] for label in run.inputs.sources if "://" in label}
    yield from ((SOURCES, scheme) for scheme in sorted(schemes) if scheme in SOURCES)


def formats(run: Run) -> Used:
    return ((FORMATS, entry.format) for entry in run.config.feedback if entry.format and not entry.function)


def kinds(run: Run) -> Used:
    return ((KINDS, layout.kind) for format in run.inputs.formats for layout in format.layouts)


def back_end(run: Run) -> Used:
    """Only one from outside: the vectors of a built-in one stay valid in every release."""
    names = dict.fromkeys(spec.backend for spec in run.encoder_spec.members)
    return ((BACKENDS, name) for name in names if BACKENDS.is_added(name))


def strategy(run: Run) -> Used:
    yield STRATEGIES, strategy_name(run.config.select, users_loss=run.config.losses.uses_score_function)


def rival_strategies(_: Run) -> Used:
    return ((STRATEGIES, name) for name in ("random", "top_loss"))
