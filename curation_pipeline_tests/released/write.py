"""Writes a tiny project as this release stores it. Run it for each new format version, and keep the earlier files.

python -m curation_pipeline_tests.released.write curation_pipeline_tests/released/format-5.tar.xz

An archive with `several` in its name gets two encoders with detail and phrases, in place of a fine-tuned checkpoint.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from curation_pipeline import load_reward
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import ALL_KINDS, Sandbox

TABLES = (
    "raw_images",
    "judgements",
    "sample_losses",
    "review_queue",
    "hard_subset",
    "evaluation",
    "image_scores",
    "label_next",
    "curated_images",
    "image_issues",
    "consensus",
    "learning_curve",
)


def answer_in_the_app(box):
    kept, undone = box.rows("judgements")[1:3]
    with serving(box, "quality") as app:
        a, b, c = list(app.ids().values())[-3:]
        app.ask("settings", like="a photo", classes=["odd"])
        for answer in [("stars", [a], 4), ("likes", [b], 1), ("pairs", [a, b], "b"), ("choices", [a, b, c], 2)]:
            app.answer(*answer)
        app.answer("classes", [c], "odd")
        for row, action in [(kept, "keep"), (undone, "drop"), (undone, "undo")]:
            app.ask("decide", sample_id=row["sample_id"], action=action, was=row["label"])


def assessed(checkpoint, image):
    """The score, the cautious score and the novelty for quality."""
    return [float(values[0]) for values in load_reward(checkpoint).assess(image, "a scene 0")["quality"]]


def write(archive):
    with tempfile.TemporaryDirectory() as scratch:
        box = Sandbox(Path(scratch, "project"), "hf:./encoder").with_images(5, unlabelled=1).with_feedback(*ALL_KINDS)
        encoders.transformers_clip(box.root / "encoder")
        box.set(compute={"device": "cpu"}).run("judgements")
        decision = {"sample_id": box.rows("judgements")[0]["sample_id"], "action": "fix", "label": "2.5"}
        (box.root / "review_decisions-1.json").write_text(json.dumps({"format_version": 1, "decisions": [decision]}))
        answer_in_the_app(box)
        scores = {}
        tuned = {"mode": "finetune", "data": "all", "finetune": {"steps": 3, "image_blocks": 1, "learning_rate": 1e-3}}
        if several := "several" in Path(archive).name:
            encoders.transformers_dinov2(box.root / "second")
            box.set(encoder=["hf:./encoder", "hf:./second"], detail=1, phrases=True)
        for train in [{}] if several else [tuned, {}]:
            project = box.set(train=train).run()
            scores[project.checkpoint().name] = [
                row["score"] for row in box.rows("image_scores") if row["path"] == "s0_0.png"
            ]
        box.cli("gc")
        first = box.rows("raw_images")[0]["image_id"]
        expected = {
            "tables": {name: box.rows(name) for name in TABLES},
            "scores": scores,
            "vector": project.embeddings([first])[0].tolist(),
            "assessed": {project.checkpoint().name: assessed(project.checkpoint(), box.photos / "s0_0.png")},
        }
        (box.root / "expected.json").write_text(json.dumps(expected))
        # Some records name the folder that they were written in, and TensorBoard's logs the machine.
        for record in box.root.rglob("*.json"):
            record.write_text(record.read_text().replace(scratch, ""))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(box.root, ".", filter=lambda member: None if member.name.endswith("tensorboard") else member)


if __name__ == "__main__":
    write(sys.argv[1])
