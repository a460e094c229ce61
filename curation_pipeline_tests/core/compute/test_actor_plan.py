import pytest

from curation_pipeline.core.compute.ray_workers import plan_actors
from curation_pipeline.core.config.compute import ComputeSettings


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
