"""Reading a project's feedback without a run, which takes milliseconds."""

import json

import yaml

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.reading import ReadingSettings, read_feedback
from curation_pipeline.images.inventory import take_inventory
from curation_pipeline_tests.support.projects import picture


def read_project(root, work="work", code=""):
    """Scans the images and reads the feedback of the project in `root`, without a run. Returns a `Feedback`."""
    config = load_config(root)
    inputs = Inputs(config)
    listed = [(source, inputs.files(source)) for source in inputs.image_sources]
    inventory = take_inventory(
        listed, inputs.feedback_containers.items(), attachments=(), workers=1, scan_file=root / work / "scan"
    )
    return read_feedback(
        inputs,
        inventory.table,
        inventory.rows,
        ReadingSettings.from_config(config),
        Memo(root / work / "memo", code),
    )


def judgements_of(root):
    """Returns each judgement of the project in `root` as a dict, with its details."""
    feedback = read_project(root)
    return [
        row | details for row, details in zip(feedback.table.to_pylist(), feedback.details.to_pylist(), strict=True)
    ]


class Folder:
    """A project whose folder `photos` holds a different small image under each of these names."""

    def __init__(self, root, *names):
        self.root = root
        for number, name in enumerate(names):
            (root / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            picture(number, size=(48, 48)).save(root / "photos" / name)

    def write(self, name, records):
        """Writes a JSON file."""
        (self.root / name).write_text(json.dumps(records))
        return self

    def read(self, *feedback):
        """Returns the judgements that these entries of `feedback` give."""
        project = {"images": ["photos"], "encoder": "hf:unused", "feedback": list(feedback)}
        (self.root / "curation.yaml").write_text(yaml.safe_dump(project))
        return judgements_of(self.root)

    def read_file(self, name, data, kind="rating", **entry):
        """Writes text or bytes to a file, and returns its judgements."""
        (self.root / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return self.read({"kind": kind, "path": name, **entry})
