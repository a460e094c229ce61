"""`dagster dev` for real: its daemon, and its pages in a browser."""

import os
import shutil
import urllib.request
from contextlib import suppress
from types import SimpleNamespace

import dagster as dg
import pytest
import yaml

from curation_pipeline import Project
from curation_pipeline.starter.demo.project import demo_project
from curation_pipeline.starter.demo.summary import demo_summary
from curation_pipeline_tests.orchestration.helpers import sensor_ticks
from curation_pipeline_tests.support.projects import BIN, QUICK_EVALUATION, REPOSITORY, Sandbox
from curation_pipeline_tests.support.servers import background, free_port, wait_for

pytestmark = pytest.mark.slow

_QUIET = {"nux": {"enabled": False}, "telemetry": {"enabled": False}}


@pytest.fixture(scope="module")
def dev(tmp_path_factory, resnet):
    """One `dagster dev` with two projects: `pets`, which is finished and watched, and the demo, which is neither."""
    folder = tmp_path_factory.mktemp("dev")
    pets = Sandbox(folder / "pets", resnet).with_images(15).with_feedback("rating")
    pets.set(automation={"interval_seconds": 1, "settle_seconds": 3}, evaluation=QUICK_EVALUATION).run()
    demo_file = demo_project(folder / "demo")
    without_arms = demo_file.read_text().replace("random_seeds: 2", "compare: false, bootstrap: 20")  # arms are slow
    quick_training = "train: {data: all}\nselect: {strategy: random}\nlosses: {folds: 2}\n"
    demo_file.write_text(without_arms + quick_training + f"encoder: {resnet}\nautomation: {{watch: false}}\n")

    home = folder / "home"
    home.mkdir()
    (home / "dagster.yaml").write_text(yaml.safe_dump(_QUIET))
    shutil.copy(REPOSITORY / "workspace.yaml", home)
    projects = os.pathsep.join([str(pets.file), str(demo_file)])
    environment = os.environ | {"DAGSTER_HOME": str(home), "CURATION_PROJECT": projects}
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"{url}/server_info", timeout=5).status

    command = [BIN / "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        background(command, home / "log.txt", cwd=home, env=environment),
    ):
        wait_for(answers, every=0.5)
        yield SimpleNamespace(instance=instance, url=url, pets=pets, demo_file=demo_file)


def runs_of(instance, project):
    return [run for run in instance.get_runs() if dg.AssetKey([project, "raw_images"]) in planned_assets(instance, run)]


def planned_assets(instance, run):
    planned = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    return {entry.dagster_event.asset_key for entry in planned}


def finished_run(instance, project):
    return wait_for(lambda: next((run for run in runs_of(instance, project) if run.is_finished), None), 600, 0.5)


def test_the_daemon_launches_one_run_for_new_images_and_votes(dev):
    def idle_ticks():
        return sensor_ticks(dev.instance, "pets").count("Everything is up to date.")

    wait_for(idle_ticks, every=0.5)
    dev.pets.with_images(2).with_feedback("rating")
    assert finished_run(dev.instance, "pets").is_success
    before = idle_ticks()
    wait_for(lambda: idle_ticks() >= before + 2, every=0.5)
    assert len(runs_of(dev.instance, "pets")) == 1
    assert (dev.pets.computed("image_embeddings"), len(dev.pets.rows("judgements"))) == (8, 68)


def test_the_demo_is_materialized_from_the_ui_and_shows_its_images(browser, dev):
    for sensor in dev.instance.all_instigator_state():  # that of `pets` would start a process in every second
        dev.instance.stop_sensor(sensor.instigator_origin_id, sensor.selector_id, None)
    browser.get(f"{dev.url}/asset-groups/demo")
    wait_for(
        lambda: browser.find_elements("xpath", "//button[contains(., 'Materialize all') and not(@disabled)]"),
        every=0.5,
    )[0].click()
    assert finished_run(dev.instance, "demo").is_success
    browser.get(f"{dev.url}/assets/demo/sample_losses?view=events")
    wait_for(
        lambda: browser.find_elements("xpath", "//tr[contains(., 'hardest')]//*[contains(text(), 'Show Markdown')]"),
        every=0.5,
    )[0].click()
    sheet = wait_for(lambda: browser.find_elements("css selector", "img[src^='data:image/jpeg']"), 20)[0]
    assert sheet.get_property("naturalWidth") > 500
    assert "labels are generated" in demo_summary(Project.load(dev.demo_file).config)
