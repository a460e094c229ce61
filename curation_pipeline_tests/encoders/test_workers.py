"""Several processes and Ray give the local engine's results."""

import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import numpy as np
import pytest

from curation_pipeline.core.compute import accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.compute.ray_connection import ray_on_loopback
from curation_pipeline.core.compute.ray_workers import plan_actors
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.errors import ConfigError, InputError
from curation_pipeline_tests.support.servers import wait_for

SCORE_FILE = """
import os
import numpy as np

def model_factory(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)

def score_fn(model, samples, images, device, fail=False):
    return [float("nan") if fail else np.asarray(own[0]).mean() for own in images]
"""


def vectors(project):
    return project.embeddings(project.table("image_embeddings")["image_id"].to_pylist())


def stored_ids(project):
    from curation_pipeline.core.store.vectors import VectorSpace

    (folder,) = project.config.cache_path.glob("vectors/pooled-*")
    return np.concatenate([shard.ids for shard in VectorSpace(folder, {}).shards]).tolist()


@pytest.fixture(scope="module")
def cluster_address():
    """Two nodes on loopback, with a core each. One claims a GPU that is not NVIDIA's, as a Mac does."""
    from ray.cluster_utils import Cluster

    nodes, memory = Cluster(), {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    with ray_on_loopback():
        nodes.add_node(num_cpus=1, include_dashboard=False, **memory)
        nodes.add_node(num_cpus=1, num_gpus=1, **memory)
    yield nodes.address
    nodes.shutdown()


@pytest.fixture
def cluster(cluster_address):
    """The settings that reach it. Tests without this fixture leave it to the product to keep Ray on loopback."""
    with ray_on_loopback():
        yield {"engine": "ray", "device": "cpu", "ray": {"address": cluster_address}}


def test_two_local_processes(rated):
    expected = vectors(rated.run("image_embeddings"))
    shared = rated.run("image_embeddings", workdir="two", compute={"processes": 2, "device": "cpu"})
    np.testing.assert_allclose(vectors(shared), expected, atol=2e-3)


def test_a_cluster_loses_and_doubles_nothing_when_a_worker_is_killed(rated, cluster):
    import psutil

    rated.with_images(0, unlabelled=150)
    local, killed = rated.run("image_scores", compute={"device": "cpu"}), []

    def kill_a_worker():
        wait_for(lambda: list(rated.root.glob("ray/cache/vectors/pooled-*/*-*.json")), 400, every=0.005)
        ours = psutil.Process().children(recursive=True)
        killed.append(next(p for p in ours if p.is_running() and "ray::Worker" in " ".join(p.cmdline())))
        os.kill(killed[0].pid, signal.SIGKILL)

    killer = threading.Thread(target=kill_a_worker)
    killer.start()
    shared = rated.run("image_scores", workdir="ray", compute=cluster | {"batch_size": 1})
    killer.join()
    assert killed
    assert sorted(stored_ids(shared)) == sorted(stored_ids(local))
    np.testing.assert_allclose(vectors(shared), vectors(local), atol=2e-3)
    np.testing.assert_allclose(*(project.table("image_scores")["score"] for project in (shared, local)), atol=0.05)


def test_a_cluster_embeds_detail_with_several_encoders(rated, cluster, resnet, clip):
    rated.set(encoder=[resnet, clip], detail=2)
    found = [
        rated.run("image_scores", workdir=name, compute=compute).table("image_scores")["score"]
        for name, compute in (("local", {"device": "cpu"}), ("ray", cluster))
    ]
    assert len(list(rated.root.glob("ray/cache/vectors/detail-*"))) == 2
    np.testing.assert_allclose(*found, atol=0.05)


def test_a_ray_of_its_own_scores_the_missing_rows_with_one_model_an_actor(rated):
    (rated.root / "loss.py").write_text(SCORE_FILE)
    log = rated.root / "loads.txt"
    rated.set(feedback=[], losses={"score_file": "loss.py", "model_kwargs": {"log": str(log)}})
    expected = rated.run("sample_losses", workdir="local").table("sample_losses")
    rated.set(compute={"engine": "ray", "device": "cpu", "ray": {"actors": 1}})
    assert rated.run("sample_losses").table("sample_losses") == expected
    assert len(set(loads := log.read_text().split())) == len(loads) == 2


def test_a_users_mistake_on_a_worker_reaches_them_plainly(rated, cluster):
    (rated.root / "loss.py").write_text(SCORE_FILE)
    losses = {"score_file": "loss.py", "model_kwargs": {"log": os.devnull}, "score_kwargs": {"fail": True}}
    with pytest.raises(InputError, match=r"^The score function returned a loss that is not finite for photos, row"):
        rated.run("sample_losses", feedback=[], losses=losses, compute=cluster)


@pytest.mark.parametrize(
    ("nodes", "actors", "plan"),
    [
        ([{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 16, "GPU": 1}], None, (5, {"num_gpus": 1, "num_cpus": 0}, 8)),
        ([{"CPU": 16, "GPU": 1}], 2, (2, {"num_gpus": 0.5, "num_cpus": 0}, 8)),
        ([{"CPU": 8}, {"CPU": 6}, {}], None, (3, {"num_cpus": 4}, 4)),
        ([{"CPU": 2}], 4, (4, {"num_cpus": 0.5}, 1)),
    ],
)
def test_actors_fit_the_cluster(nodes, actors, plan):
    assert plan_actors(nodes, ComputeSettings(ray={"actors": actors}), gpu=True) == plan


def what_it_is_given(own):
    return lambda _: (own.settings.device, os.environ.get("CUDA_VISIBLE_DEVICES"))


def ask_an_actor(compute):
    with accelerator.Accelerator(ComputeSettings(**compute)) as own:
        return [found for _ in range(2) for found in map_on_workers(own, what_it_is_given, str, 1, max_job_size=1)]


def test_a_gpu_of_rays_is_not_taken_for_cuda(cluster):
    assert ask_an_actor(cluster | {"device": "auto"})[0][0] == "auto"
    with pytest.raises(ConfigError, match="hands out its own cards"):
        ask_an_actor(cluster | {"device": "cuda:1"})


def test_a_ray_of_its_own_keeps_to_the_named_card(monkeypatch):
    import ray

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(accelerator.Accelerator, "device", None)  # this machine has no such cards
    monkeypatch.setattr(ray, "init", partial(ray.init, num_gpus=1))
    assert ask_an_actor({"engine": "ray", "device": "cuda:1"}) == [("cuda", "6")] * 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,6"


def where_it_imports_from(_):
    return lambda _: (os.getcwd(), [os.path.abspath(folder) for folder in sys.path])


def test_a_ray_of_its_own_listens_on_loopback_and_imports_nothing_from_the_current_folder(monkeypatch, tmp_path):
    import psutil

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # as the `curation` command does
    this = psutil.Process()
    older_processes = set(this.children(recursive=True))
    older_sockets = set(this.net_connections("tcp"))
    sockets = set()
    with accelerator.Accelerator(ComputeSettings(engine="ray", device="cpu", ray={"actors": 1})) as compute:
        for folder, import_path in map_on_workers(compute, where_it_imports_from, str, 1, max_job_size=1):
            started = {this, *this.children(recursive=True)} - older_processes
            for process in started:
                with suppress(psutil.NoSuchProcess):  # Ray ends workers that are idle
                    sockets |= set(process.net_connections("tcp")) - older_sockets
            assert folder == str(tmp_path)
            assert folder not in import_path
    listening = [ip_address(found.laddr.ip) for found in sockets if found.status == psutil.CONN_LISTEN]
    assert len(listening) >= 4  # the control store, the raylet, the driver and the actor
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in listening), listening
