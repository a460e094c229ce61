"""Several projects under one `dagster-daemon run`, with the `gpu` pool limited to one step."""

import json
import os
import subprocess
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest
import yaml

from curation_pipeline_tests.orchestration.helpers import change_a_rating, sensor_ticks
from curation_pipeline_tests.support.projects import BIN, QUICK_EVALUATION, REPOSITORY, Sandbox
from curation_pipeline_tests.support.servers import background, wait_for, webhook

pytestmark = pytest.mark.slow

DEFINITIONS = """
import time
from pathlib import Path
import dagster as dg
from curation_pipeline import GPUResource, build_definitions
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.orchestration import file_listing, sensor
from curation_pipeline_tests.orchestration.helpers import list_in_this_process

HERE = Path(__file__).parent
# The daemon reloads this code every minute. A project file that a test has broken for a tick must not stop that.
while "imges" in (HERE / "second" / "curation.yaml").read_text():
    time.sleep(0.2)
sensor.SECONDS_TO_WAIT_FOR_LISTING = 1

# Only the project with the slow source lists its files in another process. That takes seconds for each tick.
def wait_for_listing(config, since, seconds):
    listing = file_listing.wait_for_listing if config.key_prefix == "slow" else list_in_this_process
    return listing(config, since, seconds)

sensor.wait_for_listing = wait_for_listing

class OneCard(Accelerator):
    def lock_files(self, device):
        return {"card": HERE / "card.lock"}

class Shared(GPUResource):
    def accelerator(self, settings):
        return OneCard(settings)

defs = dg.Definitions.merge(
    *(build_definitions(HERE / name, {"gpu": Shared()}) for name in ("first", "second", "slow"))
)
"""
SLOW_SOURCE = """
import os, time
from pathlib import Path
from curation_pipeline.images.sources import SOURCES, ImageSource

class Slow(ImageSource):
    def __init__(self, settings, root, exclude):
        super().__init__(settings.model_copy(update={"path": "photos"}), root, exclude)
        self.root = root

    def files(self):
        with (self.root / "listings.txt").open("a") as file:
            print(os.getppid(), file=file)
        for _ in range(6000):
            if (self.root / "gate").exists():
                break
            time.sleep(0.1)
        return super().files()

SOURCES.register("slow", Slow)
"""
SETTINGS = {"telemetry": {"enabled": False}, "concurrency": {"pools": {"default_limit": 1}}}
UP_TO_DATE = "Everything is up to date."


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, resnet):
    home = tmp_path_factory.mktemp("daemon")
    (home / "dagster.yaml").write_text(yaml.safe_dump(SETTINGS))
    (home / "team.py").write_text(DEFINITIONS)
    (home / "workspace.yaml").write_text("load_from: [{python_file: team.py}]")
    environment = os.environ | {"DAGSTER_HOME": str(home), "PYTHONPATH": str(REPOSITORY)}
    with webhook() as (url, received), dg.DagsterInstance.from_config(str(home)) as instance:
        automation, boxes = {"interval_seconds": 5, "settle_seconds": 0.01, "webhook": url}, {}
        for name in ("first", "second", "slow"):
            boxes[name] = Sandbox(home / name, resnet).with_images(10).with_feedback("rating")
            boxes[name].set(automation=automation, evaluation=QUICK_EVALUATION)
        (home / "slow" / "mine.py").write_text(SLOW_SOURCE)
        boxes["slow"].set(
            plugins=["mine.py"], images=["slow://photos"], automation=automation | {"settle_seconds": 1e6}
        )
        with background([BIN / "dagster-daemon", "run"], home / "log.txt", cwd=home, env=environment):
            try:
                yield SimpleNamespace(home=home, instance=instance, received=received, environment=environment, **boxes)
            finally:
                (home / "slow" / "gate").touch()


def wait_for_ticks(daemon, name, text, count=1):
    before = len(sensor_ticks(daemon.instance, name))
    wait_for(lambda: sum(text in tick for tick in sensor_ticks(daemon.instance, name)[before:]) >= count, 300, 0.5)


def runs(daemon, name):
    return daemon.instance.get_runs(dg.RunsFilter(job_name=f"{name}_everything"))


def test_two_projects_share_one_slot_and_one_device(daemon):
    for name in ("first", "second"):
        wait_for(lambda name=name: any(run.is_finished for run in runs(daemon, name)), 400, 0.5)
        assert [run.is_success for run in runs(daemon, name)] == [True]
    assert (daemon.home / "card.lock").exists()
    assert daemon.instance.event_log_storage.get_concurrency_info("gpu").slot_count == 1


def test_a_project_that_cannot_be_watched_fails_its_ticks_until_it_is_mended(daemon):
    box = daemon.second
    wait_for_ticks(daemon, "second", UP_TO_DATE)
    (box.root / "rating.csv").rename(box.root / "away.csv")
    wait_for_ticks(daemon, "second", "FAILURE", 2)
    assert "rating.csv" in sensor_ticks(daemon.instance, "second")[-1]
    assert [list(message["failures"]) for message in daemon.received] == [["sensor"]]
    box.file.write_text("imges: []")
    wait_for_ticks(daemon, "second", "Did you mean 'images'")
    assert sensor_ticks(daemon.instance, "second")[-1].startswith("FAILURE")
    (box.root / "away.csv").rename(box.root / "rating.csv")
    box.set()
    wait_for_ticks(daemon, "second", UP_TO_DATE)


def test_an_override_holds_until_the_data_changes(daemon):
    box, config = daemon.first, {"ops": {"first__hard_subset": {"config": {"topk": 2}}}}
    wait_for_ticks(daemon, "first", UP_TO_DATE)
    command = [BIN / "dagster", "asset", "materialize", "-f", "team.py", "--select", "first/hard_subset"]
    subprocess.run([*command, "--config-json", json.dumps(config)], cwd=daemon.home, env=daemon.environment, check=True)
    wait_for_ticks(daemon, "first", "The override of hard_subset holds", 2)
    assert (len(box.rows("hard_subset")), len(runs(daemon, "first"))) == (2, 1)
    change_a_rating(box)
    wait_for_ticks(daemon, "first", UP_TO_DATE)
    assert (len(box.rows("hard_subset")), len(runs(daemon, "first"))) == (7, 2)
    assert not [tick for tick in sensor_ticks(daemon.instance, "first") if "did not finish" in tick]


def has_ended(process_id):
    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_long_listing_outlives_the_code_server(daemon):
    listings = daemon.slow.root / "listings.txt"
    (server,) = wait_for(lambda: listings.exists() and listings.read_text().split())
    wait_for(lambda: has_ended(int(server)), 300, 0.5)
    wait_for_ticks(daemon, "slow", "Still listing files.")
    assert listings.read_text().split() == [server]
    (daemon.slow.root / "gate").touch()
    wait_for_ticks(daemon, "slow", "Waiting for the changes to settle.")
