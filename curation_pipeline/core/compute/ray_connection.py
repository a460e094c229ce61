"""Connecting to a Ray cluster, or starting a local Ray for one step."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.consent import RunnableCode, require_consent
from curation_pipeline.core.environment import with_variables
from curation_pipeline.errors import ConfigError, first_line
from curation_pipeline.urls import without_secrets

_VISIBLE_CARDS_VARIABLE = "CUDA_VISIBLE_DEVICES"

# While a Ray that was started here runs, this holds the number of the one card that it may use, or "" for all.
_card_of_local_ray: set[str] = set()


def connect_to_ray(accelerator: Accelerator, *, gpu: bool) -> Any:
    """Returns the `ray` module, connected until the accelerator leaves its device at the end of the step.

    It joins the cluster at `compute.ray.address` or RAY_ADDRESS, and with neither starts a local Ray. One that the
    caller has started already is used, and left running.

    Args:
        gpu: Whether the work needs GPUs. One card can be named for it only if Ray is started here.

    Raises:
        ConfigError: Ray is not installed or cannot be reached, the user has not allowed the cluster, or one card is
            named for a Ray that is running already.
    """
    ray = _import_ray()
    address = accelerator.settings.ray.address or os.environ.get("RAY_ADDRESS")
    _, _, card = accelerator.settings.device.partition(":")
    is_running = address or ray.is_initialized()
    if gpu and card and is_running and card not in _card_of_local_ray:
        raise ConfigError(
            f"compute.device is cuda:{card}, but a running Ray hands out its own cards. Set it to cuda or auto, "
            f"and to keep Ray to one card, start Ray with CUDA_VISIBLE_DEVICES={card}."
        )
    if ray.is_initialized():
        return ray
    require_consent(cluster_code(accelerator.settings))
    with ExitStack() as cleanup:
        if address:
            cleanup.callback(ray.shutdown)
            _init(ray, address)
        else:
            _ = accelerator.device  # takes the cards' locks, since Ray knows nothing of other runs on this machine
            cleanup.enter_context(ray_on_loopback())
            cleanup.callback(ray.shutdown)
            with _seeing_only(int(card)) if card else nullcontext():
                _init(ray, "local", include_dashboard=False)
            _card_of_local_ray.add(card)
            cleanup.callback(_card_of_local_ray.clear)
        accelerator.close_with_device(cleanup.pop_all())
    return ray


def is_ray_started_here() -> bool:
    """Returns whether this process is connected to a local Ray that `connect_to_ray` started."""
    return bool(_card_of_local_ray)


def cluster_code(settings: ComputeSettings) -> list[RunnableCode]:
    """Returns the Ray cluster that the settings name, as code that needs the user's consent. Empty if they name none.

    It counts as code since Ray's replies are pickles, which run as they are read.
    """
    if settings.engine != "ray" or not settings.ray.address:
        return []
    return [RunnableCode(f"whatever the Ray cluster at {without_secrets(settings.ray.address)} sends back", digest="")]


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Makes a Ray that starts within the block listen on loopback only.

    Ray replaces a node address of 127.0.0.1 with the machine's outside address, unless it is told that it forms no
    cluster. That switch works on Linux too, despite its name. Each of Ray's processes reads it from the environment
    as it imports Ray. This process has done so already, so here the constant itself is set.
    """
    from ray._private import ray_constants

    was_enabled = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with with_variables({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def _import_ray() -> Any:
    """Imports Ray with its usage statistics off, or says which extra to install."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError(
            "compute.engine is ray, which needs the 'ray' extra: install curation-pipeline[ray]."
        ) from None
    return ray


def _init(ray: Any, address: str, **options: Any) -> None:
    """Calls `ray.init`, and turns its failure into a ConfigError."""
    try:
        with _keeping_the_safe_path():
            ray.init(address, logging_level=logging.WARNING, **options)
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"Cannot reach Ray at '{address}': {first_line(error)} Check compute.ray.address.") from None


def _keeping_the_safe_path() -> AbstractContextManager[None]:
    """Changes to the root folder for a while, if Python has been told not to import from the current one.

    Ray's workers would otherwise import from the folder that `ray.init` is called in.
    """
    return chdir(Path.cwd().anchor) if os.environ.get("PYTHONSAFEPATH") else nullcontext()


def _seeing_only(card: int) -> AbstractContextManager[None]:
    """Makes a Ray that starts within the block hand out one card alone. `card` counts among those visible now."""
    visible = os.environ.get(_VISIBLE_CARDS_VARIABLE)
    card_id = visible.split(",")[card].strip() if visible else str(card)
    return with_variables({_VISIBLE_CARDS_VARIABLE: card_id})
