"""Running jobs on Ray actors. Ray places the actors, restarts one that dies, and gives it its job again."""

import math
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import pickle_with_plugins
from curation_pipeline.core.compute.ray_connection import connect_to_ray, is_ray_started_here
from curation_pipeline.core.compute.worker import JobReport, JobT, ResultT, Setup, Worker
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.errors import ConfigError, CurationError, first_line

_MAX_RESTARTS = 5  # a job that kills its worker every time is to end the run, not to loop
_CORES_PER_CPU_ACTOR = 4

NodeResources = dict[str, float]
"""What Ray says that one machine has, such as `{"CPU": 16, "GPU": 2}`."""


class ActorPlan(NamedTuple):
    """How many actors to start, what each reserves from Ray, and on how many cores each may decode images."""

    actor_count: int
    resources: dict[str, float]
    cores: int


def run_on_ray(
    accelerator: Accelerator, setup: Setup[JobT, ResultT], make_jobs: Callable[[int], Iterable[JobT]], *, gpu: bool
) -> Generator[JobReport, None, None]:
    """Starts actors, yields each job's report as it finishes, and kills the actors at the end.

    Args:
        accelerator: Holds the settings, and keeps the connection to Ray for the rest of the step.
        setup: Runs once in each actor, and returns the function that does one job.
        make_jobs: Returns the jobs, given the number of actors.
        gpu: Whether the actors are to have GPUs, if the cluster has any.

    Raises:
        CurationError: An actor died more often than Ray restarts it.
    """
    ray = connect_to_ray(accelerator, gpu=gpu)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    plan = plan_actors(nodes, accelerator.settings, gpu=gpu)
    settings = _settings_of_one_actor(accelerator.settings, plan)
    actor_class = ray.remote(Worker).options(
        max_restarts=_MAX_RESTARTS, max_task_retries=_MAX_RESTARTS, **plan.resources
    )
    pickled_setup = ray.put(pickle_with_plugins(setup))
    folder = Path.cwd() if is_ray_started_here() else None  # a cluster's nodes may lack this folder
    actors = [actor_class.remote(pickled_setup, settings, folder, plan.cores) for _ in range(plan.actor_count)]
    pool = ray.util.ActorPool(actors)
    try:
        for job in make_jobs(plan.actor_count):
            if not pool.has_free():
                yield pool.get_next_unordered()
            pool.submit(lambda actor, its_job: actor.run.remote(its_job), job)
        while pool.has_next():
            yield pool.get_next_unordered()
    except ray.exceptions.RayActorError as error:
        raise CurationError(
            f"A Ray worker keeps dying: {first_line(error)} Finished work is kept: run again."
        ) from None
    finally:
        for actor in actors:
            ray.kill(actor)


def plan_actors(nodes: list[NodeResources], settings: ComputeSettings, *, gpu: bool) -> ActorPlan:
    """Returns a plan under which all actors fit on the cluster at once: on its GPUs if wanted, and else on its CPUs.

    Raises:
        ConfigError: The settings demand CUDA and the cluster has no GPU, or it has no CPUs.
    """
    must_use_cpus = not gpu or settings.device == "cpu" or settings.is_int8
    gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
    if gpu_nodes and not must_use_cpus:
        return _plan_on_gpus(gpu_nodes, settings.ray.actors)
    if gpu and settings.device.startswith("cuda"):
        raise ConfigError(
            f"compute.device is {settings.device}, but the Ray cluster has no GPU. Set it to auto or cpu."
        )
    cores_by_node = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cores_by_node:
        raise ConfigError("The Ray cluster has no CPUs to work on. Start its worker nodes first.")
    return _plan_on_cpus(cores_by_node, settings.ray.actors)


def _plan_on_gpus(nodes: list[NodeResources], wanted_actors: int | None) -> ActorPlan:
    """Plans one actor for each card, or the wanted number on equal fractions of the cards."""
    card_count = sum(int(node["GPU"]) for node in nodes)
    actor_count = wanted_actors or card_count
    actors_per_card = math.ceil(actor_count / card_count)
    cores_per_card = min(node.get("CPU", 1) / node["GPU"] for node in nodes)
    card_share = math.floor(1000 / actors_per_card) / 1000  # rounded down, so that the shares fit on one card
    cores = max(int(cores_per_card / actors_per_card), 1)
    return ActorPlan(actor_count, {"num_gpus": card_share, "num_cpus": 0}, cores)


def _plan_on_cpus(cores_by_node: list[float], wanted_actors: int | None) -> ActorPlan:
    """Plans an actor for every four cores, or the wanted number with as many cores as the smallest node allows."""
    if wanted_actors:
        actors_per_node = math.ceil(wanted_actors / len(cores_by_node))
        available = min(cores_by_node) / actors_per_node
    else:
        available = min(*cores_by_node, _CORES_PER_CPU_ACTOR)
    # Ray reserves whole cores, or a fraction of one.
    reserved = int(available) if available >= 1 else math.floor(available * 1000) / 1000
    actor_count = wanted_actors or sum(int(cores // reserved) for cores in cores_by_node)
    return ActorPlan(actor_count, {"num_cpus": reserved}, max(int(reserved), 1))


def _settings_of_one_actor(settings: ComputeSettings, plan: ActorPlan) -> ComputeSettings:
    """Returns the settings with which an actor works by itself, on what Ray has reserved for it."""
    # An actor sees only the card that it is given. With `auto` it finds out whether that is NVIDIA's or Apple's.
    device = settings.device.partition(":")[0] if "num_gpus" in plan.resources else "cpu"
    workers = settings.workers or plan.cores
    return settings.override({"device": device, "engine": "local", "processes": 1, "workers": workers})
