"""No password or signature in a URL reaches what a project stores, shows or exports."""

import json
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dagster._utils.error import serializable_error_info_from_exc_info

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.requests.review import NewDecision
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.app.review import decide
from curation_pipeline.core.config import inputs as input_settings
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.tables import read_table
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.feedback.decisions.migration import DecisionMigration
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.images import remote
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.orchestration.definitions import project_definitions
from curation_pipeline.orchestration.jobs import EVERYTHING, job_name
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.sources import inventory, pack, png, source_at, streamed, write_files
from curation_pipeline_tests.support.web import serving

SECRET = "hunter2"
LOGIN = f"me:{SECRET}"
RATINGS = b"image,rating\na.png,1\nb.png,2\nb.png,3\n"


def signed(number=1):
    return f"?X-Amz-Date=2026010{number}T000000Z&X-Amz-Signature={SECRET}{number}"


def leaks(folder):
    def content(file):
        return str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()

    return [file for file in folder.rglob("*") if file.is_file() and SECRET.encode() in content(file)]


def as_dagster_shows(caught):
    """It adds the errors that were being handled, even after `from None`."""
    return serializable_error_info_from_exc_info((caught.type, caught.value, caught.tb)).to_string()


@pytest.fixture
def box(tmp_path, resnet):
    write_files(tmp_path / "photos", {"a.png": png(0), "b.png": png(1)})
    return Sandbox(tmp_path, resnet)


@pytest.mark.slow
def test_nothing_that_a_run_stores_shows_or_exports_holds_a_secret(rated, tmp_path, caplog):
    pack(tmp_path / "set.tar", [(file.name, file.read_bytes()) for file in sorted(rated.photos.iterdir())])
    rated.edit("rating.csv", lambda rows: [row | {"seen_at": f"https://cdn/1.png{signed()}"} for row in rows])
    rated.edit("rating.csv", lambda rows: [*rows, rows[0] | {"image": f"https://{LOGIN}@cdn/gone.png{signed()}"}])
    files = {f"/set.tar{signed()}": (tmp_path / "set.tar").read_bytes()}
    files[f"/r.csv{signed()}"] = (rated.root / "rating.csv").read_bytes()
    with serving(files, login=LOGIN) as plain, dg.DagsterInstance.ephemeral() as instance:
        url = plain.replace("://", f"://{LOGIN}@")
        rated.set(images=[f"{url}/set.tar{signed()}"], feedback=[{"kind": "rating", "path": f"{url}/r.csv{signed()}"}])
        config = rated.project.config
        project_definitions(config).resolve_job_def(job_name(config, EVERYTHING)).execute_in_process(instance=instance)
        events = [str(event) for run in instance.get_runs() for event in [run, *instance.all_logs(run.run_id)]]
        printed = [rated.cli(command).output for command in ("check", "status", "history")]
        rated.cli("export", tmp_path / "out" / "kept", "--table", "sample_losses")
    assert {row["source"] for row in rated.rows("judgements")} == {f"{plain}/r.csv"}
    assert f"{plain}/r.csv" in (rated.project.checkpoint() / "reward.json").read_text()
    assert list((tmp_path / "out").rglob("*.png"))
    assert leaks(rated.root / "work") == leaks(tmp_path / "out") == []
    assert len(events) > 50
    assert [text for text in (*events, *printed, caplog.text) if SECRET in text] == []


@pytest.mark.parametrize("name", ["refused.tar", "broken.tar", "broken.parquet", "broken.jsonl", "closed"])
def test_no_error_or_warning_holds_a_secret(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0,))
    files = {f"/broken.{ending}{signed()}": b"\xff" * 600 for ending in ("tar", "parquet", "jsonl")}
    with serving(files, login=LOGIN) as plain:
        files[f"/closed{signed()}"] = None
        with pytest.raises(InputError, match=f"{plain}/{name}") as caught:
            inventory(tmp_path, f"{plain.replace('://', f'://{LOGIN}@')}/{name}{signed()}")
    assert SECRET not in as_dagster_shows(caught) + caplog.text
    assert ("Trying again" in caplog.text) == (name == "closed")


@pytest.mark.parametrize("line", ["images: [{{path: {}]", "images: [{{path: ['{}']}}]", "images: [a]\nseed: '{}'"])
def test_no_error_about_the_project_file_holds_a_secret(tmp_path, line):
    (tmp_path / "curation.yaml").write_text(line.format(f"https://{LOGIN}@h/a"))
    with pytest.raises(ConfigError) as caught:
        load_config(tmp_path)
    assert SECRET not in as_dagster_shows(caught)


@pytest.mark.slow
@pytest.mark.parametrize("container", ["rows.jsonl", "rows.parquet"])
def test_rows_that_point_to_signed_urls(box, container):
    files = {f"/a.png{signed()}": png(0), f"/get?token={SECRET}1": png(1), f"/get?token={SECRET}2": png(2)}
    with serving(files) as url:
        rows = [{"image": url + name, "rating": number} for number, name in enumerate(files)]
        (box.root / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pq.write_table(pa.Table.from_pylist(rows), box.root / "rows.parquet")
        images = box.set(images=[container], feedback=[{"kind": "rating"}]).run("judgements").table("raw_images")
        assert images["path"].to_pylist() == [f"{url}/a.png", f"{url}/get", f"{url}/get"]
        assert [row["image_ids"] for row in box.rows("judgements")] == [[image_id_of(data)] for data in files.values()]
        read = read_images({container: source_at(box.root, container)}, images, images["image_id"].to_pylist())
        assert {image.read() for image in read} == set(files.values())
        assert [row.images[0][1] for row in streamed(box.root, container)] == list(files.values())
        assert SECRET not in str(streamed(box.root, container))
    assert leaks(box.root / "work") == []


@pytest.mark.slow
def test_masks_behind_a_password_are_read_and_watched(box):
    files = {"/m.csv": b"image,mask\na.png,masks/a.png\n", "/masks/a.png": png(5)}
    with serving(files, login=LOGIN) as url:
        box.set(feedback=[{"kind": "mask", "path": f"{url.replace('://', f'://{LOGIN}@')}/m.csv"}]).run("judgements")
        assert box.rows("judgements")[0]["status"] == "ok"
        assert box.run("judgements").metadata("judgements")["computed"] == 0
        files["/masks/a.png"] = b"no image"
        assert box.run("judgements").table("judgements")["status"].to_pylist() == ["rejected"]
    assert leaks(box.root / "work") == []


def judged(box, path):
    box.set(feedback=[{"kind": "rating", "path": path}]).run("judgements")
    return [(row["sample_id"], row["decision"]) for row in box.rows("judgements")]


def save(box, **decision):
    (box.root / "review_decisions.json").write_text(json.dumps({"decisions": [{"action": "drop", **decision}]}))


@pytest.mark.slow
def test_signing_again_keeps_ids_and_decisions(box):
    with serving({f"/r.csv{signed(number)}": RATINGS for number in (1, 2)}) as url:
        ids = [sample for sample, _ in judged(box, f"{url}/r.csv{signed(1)}")]
        save(box, sample_id=ids[1])
        assert judged(box, f"{url}/r.csv{signed(2)}") == list(zip(ids, [None, "drop", None], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("known_from", ["the project file", "the decision", "the work folder"])
def test_the_releases_ids_resolve_also_after_signing_again(box, monkeypatch, known_from):
    with serving({f"/r.csv{signed(number)}": RATINGS for number in (1, 2, 3)}) as url:
        first, second, third = (f"{url}/r.csv{signed(number)}" for number in (1, 2, 3))
        released = json_digest(json_digest(first, "rating", "reward", [image_id_of(png(1))], None, None), 1)
        if known_from == "the work folder":
            with monkeypatch.context() as as_released:
                as_released.setattr(input_settings, "without_secrets", str)
                assert judged(box, first)[2][0] == released
            judged(box, second)
        save(box, sample_id=released, **({"source": first} if known_from == "the decision" else {}))
        if known_from == "the project file":
            judged(box, first)
        rows = judged(box, third)
        assert [decision for _, decision in rows] == [None, None, "drop"]
        assert box.project.metadata("judgements")["decisions_lapsed"] == 0

        results = PipelineResults(config := box.project.config, latest_outputs(config))
        assert list(results.decisions()) == [rows[2][0]]
        assert SECRET not in str(results.decisions())
        decide(results, AnswerFolder(config.answers_path), NewDecision(sample_id=rows[2][0], action="undo"))
        assert [decision for _, decision in judged(box, third)] == [None] * 3


def test_the_first_format_of_former_ids_is_read():
    former = DecisionMigration(read_table(Path(__file__).parents[1] / "released" / "former-ids-1.parquet"))
    assert list(former.migrate({"a" * 64: Decision(sample_id="a" * 64, action="keep")})) == ["b" * 64]


@pytest.mark.slow
def test_two_files_that_only_their_tokens_tell_apart_need_names(box):
    with serving({f"/get?token={SECRET}1": RATINGS, f"/get?token={SECRET}2": b"image,rating\na.png,5\n"}) as url:
        entries = [{"kind": "rating", "path": f"{url}/get?token={SECRET}{n}", "aspect": f"a{n}"} for n in (1, 2)]
        with pytest.raises(ConfigError, match="differ only in a password or a signature"):
            box.set(feedback=entries).run("judgements")
        entries[1]["path"] += "#second"
        box.set(feedback=entries).run("judgements")
    assert [(row["source"], row["label"]) for row in box.rows("judgements")[2:]] == [
        (f"{url}/get", "3"),
        (f"{url}/get#second", "5"),
    ]
