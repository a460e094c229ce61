"""`dagster dev` for real: its daemon, and its pages in a browser."""

import os
import shutil
import urllib.request
from contextlib import contextmanager, suppress

import dagster as dg
import yaml

from curation_pipeline import Project
from curation_pipeline.starter.demo.project import demo_project
from curation_pipeline.starter.demo.summary import demo_summary
from curation_pipeline_tests.support.projects import BIN, REPOSITORY
from curation_pipeline_tests.support.servers import background, free_port, wait_for

_QUIET = {"nux": {"enabled": False}, "telemetry": {"enabled": False}}


@contextmanager
def dagster_dev(folder, project_file):
    """Yields the instance and the UI's address."""
    folder.mkdir()
    (folder / "dagster.yaml").write_text(yaml.safe_dump(_QUIET))
    shutil.copy(REPOSITORY / "workspace.yaml", folder)
    environment, port = os.environ | {"DAGSTER_HOME": str(folder), "CURATION_PROJECT": str(project_file)}, free_port()

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/server_info", timeout=5).status

    command = [BIN / "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    with (
        dg.DagsterInstance.from_config(str(folder)) as instance,
        background(command, folder / "log.txt", cwd=folder, env=environment),
    ):
        wait_for(answers, every=0.5)
        yield instance, f"http://127.0.0.1:{port}"


def finished_run(instance):
    return wait_for(lambda: next((run for run in instance.get_runs() if run.is_finished), None), 600, 0.5)


def test_the_daemon_launches_one_run_for_new_images_and_votes(rated, tmp_path):
    rated.set(automation={"interval_seconds": 1, "settle_seconds": 3}).run()
    with dagster_dev(tmp_path / "home", rated.file) as (instance, _):

        def idle_ticks():
            states = instance.all_instigator_state()
            ticks = [
                tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
            ]
            return sum(tick.skip_reason == "Everything is up to date." for tick in ticks)

        wait_for(idle_ticks, every=0.5)
        rated.with_images(2).with_feedback("rating")
        assert finished_run(instance).is_success
        before = idle_ticks()
        wait_for(lambda: idle_ticks() >= before + 2, every=0.5)
        assert len(instance.get_runs()) == 1
    assert (rated.computed("image_embeddings"), len(rated.rows("judgements"))) == (8, 68)


def test_the_demo_is_materialized_from_the_ui_and_shows_its_images(browser, resnet, tmp_path):
    file = demo_project(tmp_path / "demo")
    without_arms = file.read_text().replace("random_seeds: 2", "compare: false, bootstrap: 20")  # which take minutes
    file.write_text(without_arms + f"encoder: {resnet}\nautomation: {{watch: false}}\n")
    with dagster_dev(tmp_path / "home", file) as (instance, url):
        browser.get(f"{url}/asset-groups/demo")
        wait_for(
            lambda: browser.find_elements("xpath", "//button[contains(., 'Materialize all') and not(@disabled)]"),
            every=0.5,
        )[0].click()
        assert finished_run(instance).is_success
        browser.get(f"{url}/assets/demo/sample_losses?view=events")
        wait_for(
            lambda: browser.find_elements(
                "xpath", "//tr[contains(., 'hardest')]//*[contains(text(), 'Show Markdown')]"
            ),
            every=0.5,
        )[0].click()
        sheet = wait_for(lambda: browser.find_elements("css selector", "img[src^='data:image/jpeg']"), 20)[0]
        assert sheet.get_property("naturalWidth") > 500
    assert "labels are generated" in demo_summary(Project.load(file))
