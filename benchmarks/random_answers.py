"""How often answers at random are told that the model works, and how soon a simulated rater's real answers are.

The questions are those of the app's goal "Learn my taste". A real answer follows the image's published mean plus noise
of its published spread, and a random one is the real answer about another image. A run on the same answers gives the
same verdict as the app.

random      The verdict is read after every answer from the 10th to the 200th. To save time it is worked out in full
            only where the Bayes factor is at least 10, and at one count in each trial, which stands for one run.
real        The verdict is read after every fifth answer, until it says that the model works.
promotion   Real answers are taken in by a run after every ten, or a working model gets as many bad answers again.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import common
import numpy as np
from few_labels import truth_of

from curation_pipeline.app.active_learning import most_informative_images
from curation_pipeline.app.answers import Answer, AnswerFolder
from curation_pipeline.app.answers.lines import new_line
from curation_pipeline.app.feature_loading import FeatureLoader
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.scoring.answer_table import answer_table
from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.evaluation.evidence import LinearModel
from curation_pipeline.evaluation.skill import skill_on
from curation_pipeline.evaluation.verdict.grades import CHANCE, FAIR, GOOD, UNTESTED, WEAK
from curation_pipeline.evaluation.verdict.of_learner import leak_free_sets, out_of_fold_outputs, verdict_of_learner
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.training.promotion.decision import decide_by_figures
from curation_pipeline.training.promotion.label_counts import LabelChanges
from curation_pipeline.training.promotion.new_labels import effects_of_new_labels

IMAGES_PER_QUESTION = {"stars": 1, "likes": 1, "pairs": 2, "choices": 4, "classes": 1}
FIRST_LOOK = 10
LAST_LOOK = 200
BORDERS = {"likes": [2 / 3], "classes": [1 / 3, 2 / 3]}  # between labels, as quantiles of the true means
TASTES = ("real", "random", "reversed")
WORKING_GRADES = (WEAK, FAIR, GOOD)


@dataclass
class Folder:
    """A data set as the app has it open, with the `mean` and `spread` in stars of each feature row's true rating."""

    run: RunSnapshot
    ids: list[str]
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def open(cls, args: argparse.Namespace, name: str) -> "Folder":
        images = [str(args.data.resolve() / name / "images")]
        config = common.make_project(args, f"random-{name}", [], images=images, prompts=False)
        run_stages(config, [*common.INPUT_ASSETS, "image_issues"])
        results = PipelineResults(config, latest_outputs(config))
        loader = FeatureLoader(AnswerFolder(results.config.answers_path))
        run = RunSnapshot(results, loader.features_for(results, CpuModels(config), None, is_running=False))
        ids = unpack_ids(run.features.ids)
        path_of = dict(zip(*(run.results.files[column].to_pylist() for column in ("image_id", "path")), strict=True))
        truth = truth_of(args.data, name)
        return cls(run, ids, *np.transpose([truth[Path(path_of[image]).name] for image in ids]))

    def questions(self, way: str, rng: np.random.Generator) -> np.ndarray:
        """Returns [questions, images], as feature rows. The app's choice does not depend on what the answers say."""
        features = self.run.features
        counts = np.zeros(len(self.ids), int)
        all_rows = np.arange(len(self.ids))
        questions = []
        for _ in range(LAST_LOOK):
            rows = most_informative_images(features, counts, all_rows, 1, all_rows[:0], rng)
            if others := IMAGES_PER_QUESTION[way] - 1:
                allowed = np.setdiff1d(all_rows, rows)
                rows = np.append(rows, most_informative_images(features, counts, allowed, others, rows, rng))
            counts[rows] += 1
            questions.append(rng.permutation(rows))
        return np.array(questions)

    def labels(self, way: str, questions: np.ndarray, taste: str, rng: np.random.Generator) -> np.ndarray:
        """Returns [questions]: the stars, the like, the class or the winner's place, for a taste in `TASTES`."""
        seen = rng.integers(len(self.ids), size=questions.shape) if taste == "random" else questions
        felt = rng.normal(self.mean[seen], self.spread[seen])
        if taste == "reversed":
            felt = 2 * self.mean.mean() - felt
        if way == "stars":
            return felt[:, 0].round().clip(1, 5).astype(int)
        if way in BORDERS:
            return np.digitize(felt[:, 0], np.quantile(self.mean, BORDERS[way]))
        return felt.argmax(1)

    def answers(self, way: str, questions: np.ndarray, labels: np.ndarray) -> list[Answer]:
        answers = []
        for number, (rows, label) in enumerate(zip(questions, labels.tolist(), strict=True)):
            given = "ab"[label] if way == "pairs" else f"class {label}" if way == "classes" else label
            answers.append(new_line(way, str(number), "simulated", [self.ids[row] for row in rows], given).answer)
        return answers

    def learner(self, way: str, answers: Sequence[Answer]) -> Learner:
        config = self.run.results.config
        table = answer_table(self.run, {way: AnswerFile("reward", way).entry(config.answers)}, {way: answers})
        return LiveFit.of(table, self.run.features, config).learner

    def grade(self, way: str, answers: Sequence[Answer]) -> str:
        verdict = verdict_of_learner(self.learner(way, answers), self.run.results.config.evaluation.bootstrap)
        return verdict.grade if verdict else UNTESTED


def as_targets(way: str, labels: np.ndarray) -> np.ndarray:
    """Returns the labels as the Bayes factor takes them: [images of all questions, outputs]."""
    if way == "classes":
        return np.eye(len(BORDERS[way]) + 1)[labels]
    size = IMAGES_PER_QUESTION[way]
    return labels[:, None] if size == 1 else np.eye(size)[labels].reshape(-1, 1)


def random_answers(folder: Folder, way: str, questions: np.ndarray, trials: int, rng: np.random.Generator) -> str:
    labels = [folder.labels(way, questions, "random", rng) for _ in range(trials)]
    targets = [as_targets(way, of_trial) for of_trial in labels]
    size = IMAGES_PER_QUESTION[way]

    def is_misled(trial: int, count: int) -> bool:
        return folder.grade(way, folder.answers(way, questions[:count], labels[trial][:count])) in WORKING_GRADES

    in_one_run = {trial for trial in range(trials) if is_misled(trial, rng.integers(FIRST_LOOK, LAST_LOOK + 1))}
    ever = set(in_one_run)
    for count in range(FIRST_LOOK, LAST_LOOK + 1):
        group_sizes = np.full(count, size) if size > 1 else np.array([count])
        model = LinearModel.of(folder.run.features.columns[questions[:count].ravel()], group_sizes)
        for trial in set(range(trials)) - ever:
            if model.log_bayes_factor(targets[trial][: count * size]) >= 1 and is_misled(trial, count):
                ever.add(trial)
    return f"of {trials} trials, {len(ever)} are ever told that it works, and {len(in_one_run)} by one run"


def real_answers(folder: Folder, way: str, questions: np.ndarray, trials: int, rng: np.random.Generator) -> str:
    told_at = []
    called_useless = 0
    for _ in range(trials):
        answers = folder.answers(way, questions, folder.labels(way, questions, "real", rng))
        grades = []
        for count in range(FIRST_LOOK, LAST_LOOK + 1, 5):
            grades.append(folder.grade(way, answers[:count]))
            if grades[-1] in WORKING_GRADES:
                break
        told_at.append(count if grades[-1] in WORKING_GRADES else np.inf)
        called_useless += CHANCE in grades
    quartiles = np.quantile(told_at, [0.25, 0.5, 0.75], method="nearest")
    return f"told after {quartiles} answers (quartiles); {called_useless} of {trials} were first called useless"


def as_checkpoint(learner: Learner) -> SimpleNamespace:
    """Returns what promotion reads of a checkpoint that was trained on the learner's answers."""
    (eval_set,) = leak_free_sets(learner, 200)
    skill = skill_on(eval_set, [out_of_fold_outputs(learner, eval_set.rows)], learner.design)
    summary = {"skill": skill, "rows": len(learner.task.train)}
    keys = TrainingSetKeys.of_tasks([learner.task])
    return SimpleNamespace(metadata={"heads": {learner.task.name: summary}}, keys=keys, works=skill["beats_chance"])


def is_held_back(in_use: SimpleNamespace, candidate: SimpleNamespace, learner: Learner) -> bool:
    pair = SimpleNamespace(
        in_use=in_use,
        candidate=candidate,
        results=list,
        reversed_aspects=list,
        aspects_with_classes_gone=set,
        in_use_can_stay=lambda: True,
        has_other_classes=lambda: False,
        wins_on_all_rows=lambda aspects: [],
        effects_of_new_labels=lambda: effects_of_new_labels(learner, in_use.keys.has_rows(learner.task)),
    )
    return not decide_by_figures(pair, LabelChanges()).promotes


def promotion(folder: Folder, way: str, questions: np.ndarray, trials: int, rng: np.random.Generator) -> str:
    held = defaultdict(list)
    for _ in range(trials):
        answers = {taste: folder.answers(way, questions, folder.labels(way, questions, taste, rng)) for taste in TASTES}
        in_use = as_checkpoint(folder.learner(way, answers["real"][:FIRST_LOOK]))
        for count in range(2 * FIRST_LOOK, LAST_LOOK + 1, 10):
            learner = folder.learner(way, answers["real"][:count])
            candidate = as_checkpoint(learner)
            held["real"].append(is_held_back(in_use, candidate, learner))
            if not held["real"][-1]:
                in_use = candidate
            if count in (50, 100) and candidate.works:
                for taste in ("random", "reversed"):
                    spoiled = folder.learner(way, answers["real"][:count] + answers[taste][count : 2 * count])
                    held[taste].append(is_held_back(candidate, as_checkpoint(spoiled), spoiled))
    return "held back: " + ", ".join(f"{taste} {sum(runs)} of {len(runs)}" for taste, runs in held.items())


PARTS = {"random": (random_answers, 300), "real": (real_answers, 12), "promotion": (promotion, 8)}

if __name__ == "__main__":
    parser = common.argument_parser(__doc__, list(PARTS))
    parser.add_argument("--set", choices=["agiqa", "clive"], default="agiqa")
    parser.add_argument("--ways", nargs="+", choices=list(IMAGES_PER_QUESTION), default=list(IMAGES_PER_QUESTION))
    arguments = parser.parse_args()
    opened = Folder.open(arguments, arguments.set)
    for way in arguments.ways:
        generator = np.random.default_rng([arguments.seed, list(IMAGES_PER_QUESTION).index(way)])
        asked = opened.questions(way, generator)
        for part in arguments.only:
            measure, trial_count = PARTS[part]
            print(f"{arguments.set}, {way}, {part}: {measure(opened, way, asked, trial_count, generator)}", flush=True)
