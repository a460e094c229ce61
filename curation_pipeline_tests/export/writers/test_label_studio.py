"""Tasks go out to Label Studio, and simulated answers to them come back."""

import json
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.export import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline_tests.support.projects import ALL_KINDS

ANSWERS = {
    "rating": lambda data: {"from_name": "rating", "value": {"number": 2.5}},
    "pair": lambda data: {"from_name": "winner", "value": {"choices": ["tie"]}},
    "choice": lambda data: {"from_name": "winner", "value": {"choices": ["1"]}},
    "class": lambda data: {"from_name": "class", "value": {"choices": [data["options"][0]["value"]]}},
    "ranking": lambda data: {
        "from_name": "ranks",
        "value": {"ranker": {"ranks": [item["id"] for item in reversed(data["items"])]}},
    },
    "mask": lambda data: {"from_name": "review", "value": {"choices": ["drop"]}},
}


def answered(folder):
    tasks = [task for file in sorted(folder.glob("*.json")) for task in json.loads(file.read_text())]
    return [
        task | {"annotations": [{"completed_by": 1, "result": [ANSWERS[task["data"]["kind"]](task["data"])]}]}
        for task in tasks
    ]


def test_label_studio_answers_come_back_as_decisions_and_as_feedback(mixed, tmp_path):
    box = mixed.copy_to(tmp_path / "copy")
    queue = box.project.table("review_queue")
    all_flagged = queue.drop_columns("flagged").append_column("flagged", pa.repeat(True, len(queue)))
    export_listing(Listing(box.project, "review_queue", all_flagged), tmp_path / "review", "label_studio")
    for kind in ALL_KINDS:
        data = json.loads((tmp_path / "review" / f"{kind}.json").read_text())[0]["data"]
        used = [
            value
            for tag in ElementTree.parse(tmp_path / "review" / f"{kind}.xml").iter()
            for value in tag.attrib.values()
        ]
        assert {value[1:] for value in used if value.startswith("$")} <= set(data)
    rankings = [task["data"] for task in json.loads((tmp_path / "review" / "ranking.json").read_text())]
    for data in rankings:
        shown = [json.loads(data["was"])[int(item["title"])] for item in data["items"]]
        assert shown == sorted(shown)
    (box.root / "review_decisions.json").write_text(json.dumps(answered(tmp_path / "review")))
    box.cli("export", tmp_path / "next", "--table", "label_next", "--format", "label_studio")
    (box.root / "new.json").write_text(json.dumps(answered(tmp_path / "next")))
    feedback = [*box.settings["feedback"], {"format": "label_studio", "path": "new.json", "aspect": "quality"}]
    run_stages(load_config(box.file, {"feedback": feedback}), ["judgements"])
    decided = {
        (row["kind"], row["label"][:5] if row["kind"] != "mask" else row["status"])
        for row in box.rows("judgements")
        if row["decision"] and row["kind"] != "ranking"
    }
    fixed = {row["sample_id"]: json.loads(row["label"]) for row in box.rows("judgements") if row["kind"] == "ranking"}
    for data in rankings:
        assert np.argsort(fixed[data["sample_id"]]).tolist() == np.argsort(json.loads(data["was"]))[::-1].tolist()
    assert decided == {
        ("rating", "2.5"),
        ("pair", "tie"),
        ("choice", "1"),
        ("class", "dark"),
        ("mask", "set_aside"),
    }
    new = [
        (row["image_ids"], row["label"], row["prompt"]) for row in box.rows("judgements") if row["source"] == "new.json"
    ]
    assert new == [(row["image_ids"], "2.5", row["prompt"]) for row in box.rows("label_next")]


def test_of_the_review_queue_only_the_flagged_labels_become_tasks(mixed, tmp_path):
    mixed.cli("export", tmp_path / "review", "--table", "review_queue", "--format", "label_studio")
    exported = [task["data"]["sample_id"] for task in answered(tmp_path / "review")]
    assert sorted(exported) == sorted(row["sample_id"] for row in mixed.rows("review_queue") if row["flagged"])
