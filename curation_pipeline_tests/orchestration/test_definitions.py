import subprocess
import sys

import dagster as dg
import pytest

from curation_pipeline import CurationError, build_definitions
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.orchestration.definitions import code_location
from curation_pipeline_tests.support.projects import MATERIALIZE, QUICK_EVALUATION, Sandbox
from curation_pipeline_tests.support.servers import webhook

pytestmark = pytest.mark.slow


def materializations(result):
    return {event.asset_key.path[-1]: event.materialization for event in result.get_asset_materialization_events()}


def test_two_commands_at_once_both_succeed_and_a_third_imports_no_torch(rated):
    rated.set(evaluation=QUICK_EVALUATION)
    options = {"cwd": rated.root, "env": rated.environment(), "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(MATERIALIZE, **options) for _ in range(2)]
    logs = [run.communicate(timeout=300)[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], logs
    assert sorted("image_embeddings: 60 computed" in log for log in logs) == [False, True]
    third = rated.command(MATERIALIZE, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in third.stderr.splitlines() if line.startswith("import time")}
    assert (third.returncode, "pyarrow" in imported, "torch" in imported) == (0, True, False)
    assert [rated.computed(asset) for asset in ASSETS] == [0] * len(ASSETS)
    # Each event is a write to Dagster's database, and inputs would double their number.
    assert (third.stderr.count(" - STEP_SUCCESS - ") >= len(ASSETS), "_INPUT - " in third.stderr) == (True, False)


def test_assets_have_descriptions_metadata_pictures_and_steady_versions_and_run_alone(mixed, tmp_path):
    definitions = build_definitions(mixed.copy_to(tmp_path / "mixed").file)
    job = definitions.resolve_job_def("mixed_everything")
    first = materializations(job.execute_in_process())
    assert all(spec.description for spec in definitions.resolve_all_asset_specs())
    for asset in ASSETS:
        assert {"computed", "reused", "rejected", "seconds", "preview"} <= set(first[asset].metadata)
        (alone,) = materializations(job.execute_in_process(asset_selection=[dg.AssetKey(["mixed", asset])])).values()
        assert alone.tags["dagster/data_version"] == first[asset].tags["dagster/data_version"]
    shown = {
        name for event in first.values() for name, value in event.metadata.items() if "data:image" in str(value.value)
    }
    assert shown >= {
        "hardest",
        "suspects",
        "best",
        "worst",
        "loss_histogram",
        "training_curve",
        "subset_against_random",
    }


def test_the_jobs_and_the_schedule(box):
    box.set(automation={"schedule": "0 3 * * *"}, evaluation=QUICK_EVALUATION)
    definitions = build_definitions(box.file)
    assert definitions.resolve_schedule_def("pets_schedule").cron_schedule == "0 3 * * *"
    checkpoint = box.project.checkpoint()
    box.with_images(2).with_feedback("rating")
    definitions.resolve_job_def("pets_embed_and_score").execute_in_process()
    assert (len(box.rows("image_scores")), box.project.checkpoint()) == (68, checkpoint)
    definitions.resolve_job_def("pets_retrain").execute_in_process(
        {"ops": {"pets__reward_checkpoint": {"config": {"l2": 5.0}}}}
    )
    assert box.project.metadata("reward_checkpoint")["heads"]["quality/score"]["l2"] == 5
    for automation in ({"schedule": "daily"}, {"schedule": "0 3 * * *", "timezone": "Mars"}):
        with pytest.raises(CurationError, match=r"automation\.schedule"):
            build_definitions(box.set(automation=automation).file)


@pytest.mark.parametrize("name", ["2024 pets", "class", "input", "\u732b"])
def test_any_project_name_runs(rated, name):
    definitions = build_definitions(rated.set(name=name).file)
    key = dg.AssetKey([rated.project.config.key_prefix, "raw_images"])
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=[key]).success


def test_a_broken_project_does_not_take_the_others_down(box, tmp_path):
    broken = Sandbox(tmp_path / "broken", "hf:x").set(selct={})
    twin = Sandbox(tmp_path / "twin", "hf:x").set(name="pets")
    result = (
        code_location([broken.file, box.file, twin.file])
        .resolve_implicit_global_asset_job_def()
        .execute_in_process(raise_on_error=False)
    )
    assert set(materializations(result)) == set(ASSETS)
    with pytest.raises(CurationError, match="Cannot watch the project"):
        code_location([broken.file, box.file]).resolve_sensor_def("broken_changes")()
    messages = sorted(
        event.step_failure_data.user_failure_data.description for event in result.get_step_failure_events()
    )
    assert ["Did you mean 'select'" in messages[0], "have the same 'name'" in messages[1]] == [True, True]


def test_the_component_works_in_a_code_location_that_runs_each_step_in_its_own_process(rated, tmp_path):
    rated.run("raw_images")
    package = tmp_path / "team"
    (package / "defs" / "curation").mkdir(parents=True)
    for name in ("__init__.py", "defs/__init__.py"):
        (package / name).touch()
    (package / "defs" / "curation" / "defs.yaml").write_text(
        "type: curation_pipeline.CurationComponent\nattributes:\n  project: ../../../pets/curation.yaml\n"
    )
    (package / "definitions.py").write_text(
        "import dagster as dg\nfrom team import defs as folder\ndefs = dg.components.load_defs(folder)\n"
    )
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "team"\n'
    )
    command = [
        sys.executable,
        "-m",
        "dagster",
        "asset",
        "materialize",
        "-m",
        "team.definitions",
        "--select",
        "pets/judgements",
    ]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    assert len(rated.rows("judgements")) == 60


def test_a_failure_is_one_message_and_reaches_the_webhook(rated):
    rated.edit("rating.csv", lambda rows: [{"image": "a", "<!here>": 1}])
    with webhook() as (url, received), pytest.raises(CurationError, match=r"^rating.csv has no column 'rating'"):
        rated.materialize(automation={"webhook": url})
    (message,) = received
    assert (message["project"], list(message["failures"]), "<" in message["text"]) == ("pets", ["judgements"], False)
    assert not (rated.root / "work" / "image_embeddings").exists()


def test_every_asset_that_may_run_a_model_is_in_the_pool(rated):
    pools = {asset.key.path[-1]: asset.op.pool for asset in build_definitions(rated.file).assets if asset.keys}
    assert {name for name, pool in pools.items() if pool == "gpu"} == {
        *("image_embeddings", "prompt_embeddings", "sample_losses", "reward_checkpoint"),
        *("evaluation", "image_scores", "report"),
    }
