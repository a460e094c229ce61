"""Plug-ins from outside the package."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest

from curation_pipeline.export import WRITERS
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline_tests.support.projects import (
    MATERIALIZE,
    QUICK_EVALUATION,
    REPOSITORY,
    figure,
    read_rows,
    write_rows,
)

pytestmark = pytest.mark.slow

PLACES = ["left", "middle", "right"]


@pytest.fixture
def box(rated):
    shutil.copy(REPOSITORY / "curation_pipeline_tests" / "support" / "outside.py", rated.root / "mine.py")
    rows = []
    for number, scene in enumerate(rated.with_images(15).scenes):
        for left_out in scene:
            names = [name for name in scene if name != left_out]
            worst = PLACES[np.argmin([scene[name] for name in names])]
            rows.append({"images": json.dumps(names), "worst": worst, "split": "train" if number % 5 else "test"})
    write_rows(rated.root / "worst.csv", rows)
    (rated.root / "ran").mkdir()
    return rated.set(
        plugins=["mine.py"],
        encoder="patchwork:./ran",
        feedback=[{"kind": "worst", "path": "worst.csv"}],
        select={"strategy": "easiest"},
        evaluation=QUICK_EVALUATION,
    )


def rewrite(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_kind_a_strategy_and_a_back_end_reach_the_report_and_every_export(box, tmp_path):
    box.set(review={"threshold": 1e-30}).materialize()
    assert figure(box.project, "worst") > 0.9
    assert {row["reason"] for row in box.rows("hard_subset")} == {"lowest loss"}
    assert "middle: s" in box.project.report().read_text()
    for format in WRITERS:
        table = "review_queue" if format == "label_studio" else "hard_subset"
        box.cli("export", tmp_path / format, "--table", table, "--format", format)
    assert {row["label"] for row in read_rows(tmp_path / "csv")} <= set(PLACES)
    assert len(pq.read_table(tmp_path / "pickapic")) >= len(box.rows("hard_subset"))

    control = ElementTree.parse(tmp_path / "label_studio" / "worst.xml").find("TextArea").attrib
    task = json.loads((tmp_path / "label_studio" / "worst.json").read_text())[0]
    assert (control["toName"], len(task["data"]["images"])) == ("images", 3)
    other = next(place for place in PLACES if place != task["data"]["was"])
    task["annotations"] = [{"result": [{"from_name": control["name"], "value": {"text": [other]}}]}]
    (box.root / "review_decisions.json").write_text(json.dumps([task]))
    entry = {"format": "label_studio", "kind": "worst", "path": "review_decisions.json"}
    box.run("judgements", feedback=[*box.settings["feedback"], entry])
    rows = box.rows("judgements")
    assert [row["label"] for row in rows if row["decision"] or row["source"] == entry["path"]] == [other] * 2


def assert_embedded_by_workers(box, main_process):
    """The back end leaves a file named for each process that runs it. Their vectors must equal this process's."""
    processes = {int(file.name[1:]) for file in (box.root / "ran").iterdir()}
    assert processes
    assert main_process not in processes
    ids = box.project.table("image_embeddings")["image_id"].to_pylist()
    here = box.run("image_embeddings", workdir="here", compute={"device": "cpu", "processes": 1, "engine": "local"})
    np.testing.assert_allclose(box.project.embeddings(ids), here.embeddings(ids), atol=1e-3)


def test_a_back_end_reaches_worker_processes(box):
    box.set(compute={"device": "cpu", "processes": 2}).run("image_embeddings")
    assert_embedded_by_workers(box, os.getpid())


def test_a_back_end_reaches_ray_from_dagsters_command(box):
    """Ray is started in another process, since its native threads and signal handler outlive `ray.shutdown`."""
    box.set(compute={"device": "cpu", "engine": "ray", "ray": {"actors": 1}})
    command = [*MATERIALIZE[:-1], '+key:"pets/image_embeddings"']
    with subprocess.Popen(command, cwd=box.root, env=box.environment(), stderr=subprocess.PIPE, text=True) as process:
        _, log = process.communicate()
    assert process.returncode == 0, log
    assert_embedded_by_workers(box, process.pid)


def test_an_edit_redoes_what_uses_that_plug_in_and_nothing_before_it(box):
    def redone():
        box.run("hard_subset")
        return [asset for asset in ("judgements", "image_embeddings", "hard_subset") if box.computed(asset)]

    redone()
    easy, file = {row["sample_id"] for row in box.rows("hard_subset")}, box.root / "mine.py"
    rewrite(file, "PLACES = ", "# A comment.\nPLACES = ")
    assert redone() == []
    rewrite(file, "argsort(selection", "argsort(-selection")
    assert "hard_subset        stale: the strategy 'easiest' changed" in box.cli("--allow-code", "status").stdout
    assert redone() == ["hard_subset"]
    assert not easy & {row["sample_id"] for row in box.rows("hard_subset")}
    rewrite(file, "GAIN = 1.0", "GAIN = 2.0")
    assert redone() == ["image_embeddings", "hard_subset"]
    rewrite(file, "is {place!r}", "was {place!r}")
    assert redone()[0] == "judgements"


def test_an_edited_container_reads_its_files_again(rated):
    (rated.root / "a.two").write_bytes(b"|||".join((rated.photos / f"s0_{n}.png").read_bytes() for n in range(2)))
    (file := rated.root / "mine.py").write_text(
        "from curation_pipeline.images.containers import CONTAINERS, base\n"
        "def rows(location, wanted):\n"
        "    for index, data in enumerate(open(location, 'rb').read().split(b'|||')[:1]):\n"
        "        yield base.Row(index, {'image': base.Blob(data)})\n"
        "CONTAINERS.register('.two', rows)\n"
    )
    rated.set(plugins=["mine.py"], images=["a.two"], feedback=[])
    assert len(rated.run("raw_images").table("raw_images")) == 1
    rewrite(file, "[:1]", "")
    assert len(rated.run("raw_images").table("raw_images")) == 2


def test_the_report_takes_the_labels_that_a_kind_takes(browser):
    script = "return arguments[1].filter((label) => new RegExp(`^(?:${arguments[0]})$`, 'i').test(label))"
    for kind, count, good, bad in [
        ("rating", 1, ["3", "-.5", "1E3"], ["many", "", "3,5"]),
        ("pair", 2, ["a", "TIE"], ["ab", "c"]),
        ("choice", 3, ["2", "[0, 2]"], ["3", "[]", "12"]),
        ("ranking", 3, ["[1, 2.5,2.5]"], ["[1, 2]", "1, 2, 3"]),
        ("class", 1, ["a cat"], [""]),
    ]:
        assert browser.execute_script(script, KINDS[kind].form(count).pattern, good + bad) == good
