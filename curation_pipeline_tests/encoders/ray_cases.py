"""Ray gives the local engine's results.

Ray leaves native threads and a signal handler in any process that has used it. So pytest does not collect this file:
`test_workers.py` runs it in a process of its own. To run one case, name this file to pytest.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from types import SimpleNamespace

import numpy as np
import pytest

from curation_pipeline.core.compute import accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.compute.ray_connection import ray_on_loopback
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.servers import wait_for

SCORE_FILE = """
import os
import numpy as np

def model_factory(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)

def score_fn(model, samples, images, device, fail=False):
    return [float("nan") if fail else np.asarray(row[0]).mean() for row in images]
"""


def vectors(project):
    return project.embeddings(project.table("image_embeddings")["image_id"].to_pylist())


def stored_ids(project):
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


@pytest.fixture
def one_actor(cluster):
    """The same with a single actor, since each spends seconds on importing torch."""
    return cluster | {"ray": cluster["ray"] | {"actors": 1}}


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


def test_a_cluster_embeds_detail_with_several_encoders(rated, one_actor, resnet, tmp_path):
    rated.set(encoder=[resnet, encoders.timm_model(tmp_path / "vit", "test_vit")], detail=2)
    found = [
        rated.run("image_scores", workdir=name, compute=compute).table("image_scores")["score"]
        for name, compute in (("local", {"device": "cpu"}), ("ray", one_actor))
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


def test_a_users_mistake_on_a_worker_reaches_them_plainly(rated, one_actor):
    (rated.root / "loss.py").write_text(SCORE_FILE)
    losses = {"score_file": "loss.py", "model_kwargs": {"log": os.devnull}, "score_kwargs": {"fail": True}}
    with pytest.raises(InputError, match=r"^The score function returned a loss that is not finite for photos, row"):
        rated.run("sample_losses", feedback=[], losses=losses, compute=one_actor)


def describe_worker(worker_accelerator):
    """A worker's setup, whose job reports what that worker was given."""
    return lambda _: SimpleNamespace(
        device=worker_accelerator.settings.device,
        visible_cards=os.environ.get("CUDA_VISIBLE_DEVICES"),
        folder=os.getcwd(),
        import_path=[os.path.abspath(folder) for folder in sys.path],
    )


def ask_twice(compute):
    """Yields an actor's description, while that actor runs, from each of two calls on one accelerator."""
    with accelerator.Accelerator(ComputeSettings(**compute)) as driver:
        for _ in range(2):
            yield from map_on_workers(driver, describe_worker, str, 1, max_job_size=1)


def test_a_gpu_of_rays_is_not_taken_for_cuda(one_actor):
    assert [worker.device for worker in ask_twice(one_actor | {"device": "auto"})] == ["auto", "auto"]
    with pytest.raises(ConfigError, match="hands out its own cards"):
        list(ask_twice(one_actor | {"device": "cuda:1"}))


@pytest.fixture(scope="module")
def local_ray(tmp_path_factory):
    """What was seen of a Ray that the product started for the second of two cards. It has ended again."""
    import psutil
    import ray

    seen = SimpleNamespace(folder=tmp_path_factory.mktemp("current"), workers=[], sockets=set())
    this = psutil.Process()
    older_processes = set(this.children(recursive=True))
    older_sockets = set(this.net_connections("tcp"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(seen.folder)
        patch.setenv("PYTHONSAFEPATH", "1")  # as the `curation` command does
        patch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
        patch.setattr(accelerator.Accelerator, "device", None)  # this machine has no such cards
        patch.setattr(ray, "init", partial(ray.init, num_gpus=1))
        for worker in ask_twice({"engine": "ray", "device": "cuda:1"}):
            seen.workers.append(worker)
            for process in {this, *this.children(recursive=True)} - older_processes:
                with suppress(psutil.NoSuchProcess):  # Ray ends workers that are idle
                    seen.sockets |= set(process.net_connections("tcp")) - older_sockets
        seen.visible_cards_afterwards = os.environ["CUDA_VISIBLE_DEVICES"]
    return seen


def test_a_ray_of_its_own_keeps_to_the_named_card(local_ray):
    assert [(worker.device, worker.visible_cards) for worker in local_ray.workers] == [("cuda", "6")] * 2
    assert local_ray.visible_cards_afterwards == "4,6"


def test_a_ray_of_its_own_imports_nothing_from_the_current_folder(local_ray):
    assert {worker.folder for worker in local_ray.workers} == {str(local_ray.folder)}
    assert not any(worker.folder in worker.import_path for worker in local_ray.workers)


def test_a_ray_of_its_own_listens_on_loopback(local_ray):
    import psutil

    listening = [ip_address(socket.laddr.ip) for socket in local_ray.sockets if socket.status == psutil.CONN_LISTEN]
    assert len(listening) >= 4  # the control store, the raylet, the driver and the actor
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in listening), listening
