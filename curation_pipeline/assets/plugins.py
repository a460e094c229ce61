"""Which plug-ins a project uses, built in or added by the user.

An *asset*, or step of the pipeline, names these functions in its declaration, and so runs again when the code of one of
those plug-ins changes. The *hard subset* is the part of the labels that is chosen as most worth training on.
"""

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

# Each plug-in as its registry and its name there.
PluginNames = Iterator[tuple[Registry[Any], str]]


def readers(run: Run) -> PluginNames:
    """Yields the readers of images: one for each URL scheme in use, and one for every type of container.

    A container is a file of many images, such as a tar. Which types occur is known only from the files, so all count.
    """
    for suffix in CONTAINERS:
        yield CONTAINERS, suffix
    schemes = {label.partition("://")[0] for label in run.inputs.sources if "://" in label}
    for scheme in sorted(schemes):
        if scheme in SOURCES:
            yield SOURCES, scheme


def formats(run: Run) -> PluginNames:
    """Yields the file format, such as `pickapic`, that each item under `feedback` names."""
    return ((FORMATS, entry.format) for entry in run.config.feedback if entry.format and not entry.function)


def kinds(run: Run) -> PluginNames:
    """Yields each kind of feedback, such as ratings or pairs, that the project's label files can hold."""
    return ((KINDS, layout.kind) for format in run.inputs.formats for layout in format.layouts)


def back_end(run: Run) -> PluginNames:
    """Yields the back ends, or loaders, of the project's encoders, but only those that the user added.

    Built-in ones are left out, since their vectors stay valid in every release.
    """
    names = dict.fromkeys(spec.backend for spec in run.encoder_spec.members)
    return ((BACKENDS, name) for name in names if BACKENDS.is_added(name))


def strategy(run: Run) -> PluginNames:
    """Yields the strategy that selects the hard subset."""
    yield STRATEGIES, strategy_name(run.config.select, users_loss=run.config.losses.uses_score_function)


def rival_strategies(_: Run) -> PluginNames:
    """Yields the strategies that the hard subset is compared with."""
    return ((STRATEGIES, name) for name in ("random", "top_loss"))
