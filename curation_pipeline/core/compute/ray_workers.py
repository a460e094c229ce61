"""Jobs on Ray actors. Ray places them, restarts one that dies, and gives it its job again."""

import logging
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import pickle_with_plugins
from curation_pipeline.core.compute.worker import J, R, Setup, Worker
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.consent import RunnableCode, require_consent
from curation_pipeline.core.environment import with_variables
from curation_pipeline.core.errors import ConfigError, CurationError, first_line
from curation_pipeline.core.urls import without_secrets

_RESTARTS = 5  # a job that kills its worker every time is to end the run, not to loop
_CORES_FOR_A_CPU_ACTOR = 4
_VISIBLE_CARDS = "CUDA_VISIBLE_DEVICES"
_own_cards: set[str] = set()  # the card that a Ray which was started here is kept to, while it runs


def on_ray(
    accelerator: Accelerator, setup: Setup[J, R], jobs: Callable[[int], Iterable[J]], *, gpu: bool
) -> Generator[R | CurationError, None, None]:
    """`jobs` takes the number of actors."""
    ray, settings = _connect(accelerator, gpu=gpu), accelerator.settings
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, resources, cores = plan_actors(nodes, settings, gpu=gpu)
    # An actor sees only the card that it is given. With `auto` it finds out whether that is NVIDIA's or Apple's.
    device = settings.device.partition(":")[0] if "num_gpus" in resources else "cpu"
    share = settings.override(
        {"device": device, "engine": "local", "processes": 1, "workers": settings.workers or cores}
    )
    actor = ray.remote(Worker).options(max_restarts=_RESTARTS, max_task_retries=_RESTARTS, **resources)
    packed = ray.put(pickle_with_plugins(setup))
    folder = Path.cwd() if _own_cards else None  # a cluster's nodes may lack this folder
    actors = [actor.remote(packed, share, folder) for _ in range(count)]
    pool = ray.util.ActorPool(actors)
    try:
        for job in jobs(count):
            if not pool.has_free():
                yield pool.get_next_unordered()
            pool.submit(lambda worker, own: worker.run.remote(own), job)
        while pool.has_next():
            yield pool.get_next_unordered()
    except ray.exceptions.RayActorError as error:
        raise CurationError(
            f"A Ray worker keeps dying: {first_line(error)} Finished work is kept: run again."
        ) from None
    finally:
        for worker in actors:
            ray.kill(worker)


def plan_actors(
    nodes: list[dict[str, float]], settings: ComputeSettings, *, gpu: bool
) -> tuple[int, dict[str, float], int]:
    """How many actors, what each reserves, and how many cores each may decode on. All of them fit at once."""
    on_cpus = settings.device == "cpu" or settings.is_int8
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1] if gpu and not on_cpus else []
    if with_gpus:
        cards = sum(int(node["GPU"]) for node in with_gpus)
        count = settings.ray.actors or cards
        on_each = math.ceil(count / cards)
        cores = min(node.get("CPU", 1) / node["GPU"] for node in with_gpus) / on_each
        return count, {"num_gpus": math.floor(1000 / on_each) / 1000, "num_cpus": 0}, max(int(cores), 1)
    if gpu and settings.device.startswith("cuda"):
        raise ConfigError(
            f"compute.device is {settings.device}, but the Ray cluster has no GPU. Set it to auto or cpu."
        )
    cpus = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cpus:
        raise ConfigError("The Ray cluster has no CPUs to work on. Start its worker nodes first.")
    each = (
        min(cpus) / math.ceil(settings.ray.actors / len(cpus))
        if settings.ray.actors
        else min(*cpus, _CORES_FOR_A_CPU_ACTOR)
    )
    each = int(each) or math.floor(each * 1000) / 1000
    return settings.ray.actors or sum(int(own // each) for own in cpus), {"num_cpus": each}, max(int(each), 1)


def cluster_code(settings: ComputeSettings) -> list[RunnableCode]:
    """A cluster that a project names counts as its code: Ray's replies are pickles, which run as they are read."""
    if settings.engine != "ray" or not settings.ray.address:
        return []
    return [RunnableCode(f"whatever the Ray cluster at {without_secrets(settings.ray.address)} sends back", digest="")]


def _connect(accelerator: Accelerator, *, gpu: bool) -> Any:
    """Connects for the rest of the step. A Ray that the caller has started is used, and left running."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError(
            "compute.engine is ray, which needs the 'ray' extra: install curation-pipeline[ray]."
        ) from None
    address = accelerator.settings.ray.address or os.environ.get("RAY_ADDRESS")
    card = accelerator.settings.device.partition(":")[2]
    if gpu and card and card not in _own_cards and (address or ray.is_initialized()):
        raise ConfigError(
            f"compute.device is cuda:{card}, but a running Ray hands out its own cards. Set it to cuda or auto, "
            f"and to keep Ray to one card, start Ray with CUDA_VISIBLE_DEVICES={card}."
        )
    if ray.is_initialized():
        return ray
    require_consent(cluster_code(accelerator.settings))
    local: dict[str, Any] = {} if address else {"include_dashboard": False}
    if not address:
        _ = accelerator.device  # a Ray of our own knows nothing of other runs on this machine's cards
    with ExitStack() as held:
        if not address:
            held.enter_context(ray_on_loopback())
        held.callback(ray.shutdown)
        try:
            with _seeing_only(int(card)) if card and not address else nullcontext(), _keeping_the_safe_path():
                ray.init(address or "local", logging_level=logging.WARNING, **local)
        except (ConnectionError, ValueError) as error:
            raise ConfigError(
                f"Cannot reach Ray at '{address or 'local'}': {first_line(error)} Check compute.ray.address."
            ) from None
        if not address:
            _own_cards.add(card)
            held.callback(_own_cards.clear)
        accelerator.keep(held.pop_all())
    return ray


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """A Ray that starts meanwhile listens on loopback only.

    Ray replaces a node address of 127.0.0.1 with the machine's outside address, unless it is told that it forms no
    cluster. That switch works on Linux too, despite its name. Each of Ray's processes reads it as it imports Ray,
    which this one has already done.
    """
    from ray._private import ray_constants

    earlier = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with with_variables({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = earlier


def _keeping_the_safe_path() -> AbstractContextManager[None]:
    """Ray's workers import from the folder that `ray.init` is called in, even where Python is told not to."""
    return chdir(Path.cwd().anchor) if os.environ.get("PYTHONSAFEPATH") else nullcontext()


def _seeing_only(card: int) -> AbstractContextManager[None]:
    """A Ray that starts meanwhile hands out this card alone. `card` counts among those that are visible now."""
    visible = os.environ.get(_VISIBLE_CARDS)
    return with_variables({_VISIBLE_CARDS: visible.split(",")[card].strip() if visible else str(card)})
