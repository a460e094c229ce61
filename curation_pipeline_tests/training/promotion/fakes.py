"""Stand-ins for trained checkpoints and their measurements, so that promotion is tested without training."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.history import History, LabelCounts, SourceLabelCounts
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.training.promotion.checkpoint_pair import PairedResult
from curation_pipeline.training.promotion.promoter import Promoter, training_basis

CONFIG = ProjectConfig.parse({"images": ["photos"], "feedback": [{"kind": "rating", "path": "a.csv"}]}, "a project")


def result(candidate, in_use, sign, **fields):
    return PairedResult("quality", "rating.csv", "srcc", candidate, in_use, sign, image_count=12, **fields)


def checkpoint_metadata(skill=0.9, beats_chance=True, rows=36, head="score"):
    summary = {"rows": rows, "skill": {"metric": "srcc", "value": skill, "chance": 0.0, "beats_chance": beats_chance}}
    return {"heads": {f"quality/{head}": summary}, "encoder": "e", "training_rows": rows, "computed": 1, "reused": 0}


def checkpoint(**options):
    return SimpleNamespace(metadata=checkpoint_metadata(**options))


def label_counts(count, *, taken_back=0, from_app=False):
    source = SourceLabelCounts(by_aspect={"quality": count}, from_app=from_app)
    return LabelCounts(sources={"rating.csv": source}, taken_back={"rating.csv": taken_back})


@dataclass
class FakePair:
    """A `CheckpointPair` whose measurements are given. By default there is no clear difference."""

    on_validation: list = field(default_factory=lambda: [result(0.9, 0.9, 0)])
    wins: list = field(default_factory=list)
    effects: list = field(default_factory=list)
    classes_gone: bool = False
    is_reversed: bool = False
    other_classes: bool = False
    can_stay: bool = True
    encoders_differ: bool = False
    error: Exception | None = None
    in_use: object = field(default_factory=checkpoint)
    candidate: object = field(default_factory=checkpoint)

    def results(self):
        if self.error:
            raise self.error
        return self.on_validation

    def wins_on_all_rows(self, aspects):
        return [win for win in self.wins if win.aspect in aspects]

    def effects_of_new_labels(self):
        return self.effects

    def aspects_with_classes_gone(self):
        return {"quality"} if self.classes_gone else set()

    def reversed_aspects(self):
        return ["quality"] if self.is_reversed else []

    def in_use_can_stay(self):
        return self.can_stay

    def has_other_classes(self):
        return self.other_classes


class FakeProject:
    """A real work folder and history, whose checkpoints are each one small file."""

    def __init__(self, folder):
        self.work = WorkFolder(folder)
        self.latest = None

    def run(self, name, labels=60, pair=None, encoder="e", head="score"):
        """Offers the checkpoint `name`, trained on so many labels. Returns the name of the one then in use."""
        metadata = checkpoint_metadata(head=head) | {"name": name}
        candidate = self.work.store(self.work.draft("reward_checkpoint", name, {"weights": name.encode()}, metadata))
        basis = training_basis(CONFIG, candidate, None, SimpleNamespace(identity=[encoder]), prompts=False)
        chosen = self._promoter(label_counts(labels), name).with_candidate(
            candidate, basis, lambda _: pair or FakePair()
        )
        self.latest = self.work.publish(chosen)
        return chosen.metadata["name"]

    def run_without_candidate(self, labels, encoder="e"):
        """Returns the name of the checkpoint that stays in use, or None."""
        nothing = self.work.draft("reward_checkpoint", "nothing", {}, {"note": "Nothing to train on."})
        self.latest = self._promoter(labels, "nothing").without_candidate(nothing, SimpleNamespace(identity=[encoder]))
        return self.latest.metadata.get("name")

    def version_of(self, name):
        return self.work.find("reward_checkpoint", name).version

    @property
    def reason(self):
        return self.latest.metadata["promotion"]

    def _promoter(self, labels, data):
        return Promoter(CONFIG, self.work, History.load(self.work), labels, data=data, feedback="the same files")
