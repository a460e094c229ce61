"""Dagster's multiprocess executor, in which nothing passes between steps but what is stored."""

import json
from collections import Counter
from contextlib import ExitStack

import dagster as dg
import pytest

from curation_pipeline import build_definitions
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline_tests.support.projects import BIN
from curation_pipeline_tests.support.servers import background, wait_for, webhook

pytestmark = pytest.mark.slow

DEFINITIONS = """
import dagster as dg
from curation_pipeline import build_definitions
# Each step is forked from a server that has only imported these, which spares it some seconds of imports.
start_method = {{"forkserver": {{"preload_modules": {preloaded!r}}}}}
executor = dg.multiprocess_executor.configured({{"max_concurrent": 2, "start_method": start_method}})
defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=executor))
{more}
"""
# Notes each fit by its rows and penalty. Every process that runs a step loads the definitions.
COUNTING = """
import hashlib
from curation_pipeline.reward.fitting.linear import LinearProblem
plain_start, plain_fit = LinearProblem.__init__, LinearProblem.fit
def start(self, design, task, rows, weights):
    self.noted = hashlib.sha256(rows.tobytes()).hexdigest()
    plain_start(self, design, task, rows, weights)
def fit(self, regularisation, *given, **options):
    with open("fits.txt", "a") as file:
        print(self.noted, regularisation, file=file)
    return plain_fit(self, regularisation, *given, **options)
LinearProblem.__init__, LinearProblem.fit = start, fit
"""


def write_definitions(box, more="", preloaded=()):
    preloaded = ["curation_pipeline.definitions", *preloaded]
    (box.root / "team.py").write_text(DEFINITIONS.format(more=more, preloaded=preloaded))


def materialize(box, selection):
    return box.command([BIN / "dagster", "asset", "materialize", "-f", "team.py", "--select", selection])


def test_it_gives_the_same_results_and_fits_no_more(rated, tmp_path, monkeypatch):
    from curation_pipeline.reward.fitting.linear import LinearProblem

    rated.with_feedback("rating", wrong_every=9).run("prompt_embeddings")
    apart, learning = rated.copy_to(tmp_path / "apart" / "pets"), list(ASSETS)[4:9]
    for name in ("__init__", "fit"):
        monkeypatch.setattr(LinearProblem, name, getattr(LinearProblem, name))  # so that they are put back
    monkeypatch.chdir(rated.root)
    exec(COUNTING, {})
    rated.run(learning[-1])
    write_definitions(apart, COUNTING, preloaded=[LinearProblem.__module__, "curation_pipeline.training.candidate"])
    finished = materialize(apart, " or ".join(f'key:"pets/{name}"' for name in learning))
    assert finished.returncode == 0, finished.stderr
    for table in ("sample_losses", "review_queue", "hard_subset", "evaluation"):
        assert json.dumps(apart.rows(table)) == json.dumps(rated.rows(table))
    assert apart.project.checkpoint().name == rated.project.checkpoint().name
    fits = [Counter((box.root / "fits.txt").read_text().splitlines()) for box in (rated, apart)]
    assert fits[0] == fits[1]


def test_a_later_asset_fits_nothing_that_an_earlier_one_has(rated, monkeypatch):
    from curation_pipeline.reward.fitting.fit_cache import FitCache

    computed, recall = Counter(), FitCache.get_or_compute

    def counting(self, key, compute):
        return recall(self, key, lambda: computed.update([key]) or compute())

    monkeypatch.setattr(FitCache, "get_or_compute", counting)
    rated.with_feedback("rating", wrong_every=9).run()
    assert len(computed) > 20
    assert [key for key, count in computed.items() if count > 1] == []


def test_the_webhook_hears_of_a_failed_run_once(rated):
    rated.run("prompt_embeddings")
    (rated.root / "work" / "judgements" / "latest.json").unlink()
    with webhook() as (url, received):
        rated.set(automation={"webhook": url})
        write_definitions(rated)
        finished = materialize(
            rated, 'key:"pets/prompt_embeddings" or key:"pets/image_scores" or key:"pets/raw_images"'
        )
    assert finished.returncode
    assert [list(message["failures"]) for message in received] == [["prompt_embeddings"]]


def test_a_step_that_waits_for_the_project_frees_the_slot_that_the_locks_holder_needs(box, tmp_path):
    write_definitions(box)
    (tmp_path / "dagster.yaml").write_text("{telemetry: {enabled: false}, concurrency: {pools: {default_limit: 1}}}")
    command = [BIN / "dagster", "asset", "materialize", "-f", "team.py", "--select", "pets/prompt_embeddings"]
    options, log = {"cwd": box.root, "env": box.environment(DAGSTER_HOME=str(tmp_path))}, tmp_path / "log.txt"
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance, ExitStack() as held:
        held.enter_context(WorkFolder(box.root / "work").lock())
        with background(command, log, **options) as step:
            wait_for(lambda: "Waiting for another run" in log.read_text(), 120)
            assert instance.event_log_storage.get_concurrency_info("gpu").active_slot_count == 1
            job = build_definitions(box.file).resolve_job_def("pets_everything")
            holder = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=job.run_tags)
            claim = instance.event_log_storage.claim_concurrency_slot
            wait_for(lambda: claim("gpu", holder.run_id, "pets__report").is_claimed, 60)
            held.close()
            assert step.wait(120) == 0
