"""Finding wrong labels: `review_queue` beside cleanlab, on the same features in the same run. Needs the `bench` extra.

class: CIFAR-10N's real errors. rating: 20% of AGIQA's ratings replaced by another image's; errors of over one point
against untouched rows. pair: 20% of 4,000 derived pairs flipped. The mean of five seeds for folds and noise.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import common
import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from cleanlab.regression.learn import CleanLearning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.reward.fitting.learner import Learner

Findings = tuple[np.ndarray, np.ndarray]  # a suspicion and a flag for each row


def planted(args: argparse.Namespace, kind: str, seed: int) -> tuple[common.Rows, np.ndarray]:
    """The rows, and for each whether it is wrong (1), right (0) or not counted (-1)."""
    rng = np.random.default_rng(seed)
    if kind == "class":
        rows = common.cifar(args)
        return rows, np.array([row["class"] != row["truth"] for row in rows], int)
    if kind == "pair":
        rows = common.with_wrong_labels(common.derived_pairs(common.agiqa(args), 4000, rng), 0.2, rng)
        return rows, np.array([row["winner"] != row["original"] for row in rows], int)
    rows = common.with_wrong_labels(common.agiqa(args), 0.2, rng)
    error = np.array([abs(row["rating"] - row["original"]) for row in rows])
    return rows, np.where(error > 1, 1, np.where(error == 0, 0, -1))


def cleanlab(learner: Learner, kind: str, seed: int) -> Findings:
    """On the features that our head sees, with its model's penalty chosen by cross-validation too."""
    task, design = learner.task, learner.design
    entries, used = task.offsets[task.train], np.isin(design.block_of_column, ["image"])
    features, labels = design.rows(task.item[entries])[:, 0].numpy()[:, used], task.target[entries, 0]
    if kind == "rating":
        alpha = min(
            (0.3, 1, 3, 10), key=lambda a: np.square(cross_val_predict(Ridge(a), features, labels) - labels).sum()
        )
        found = CleanLearning(Ridge(alpha), seed=seed).find_label_issues(features, labels)
        return -found["label_quality"].to_numpy(), found["is_label_issue"].to_numpy()
    if kind == "pair":
        features = features - design.rows(task.item[entries + 1])[:, 0].numpy()[:, used]
    labels, folds = labels.astype(int), StratifiedKFold(5, shuffle=True, random_state=seed)
    fits = (
        cross_val_predict(LogisticRegression(C=c, max_iter=300), features, labels, cv=folds, method="predict_proba")
        for c in (0.3, 1, 3)
    )
    probabilities = min(fits, key=lambda predicted: log_loss(labels, predicted))
    return -get_label_quality_scores(labels, probabilities), find_label_issues(labels, probabilities, n_jobs=1)


def measure(args: argparse.Namespace, kind: str, seed: int) -> Iterator[tuple[str, float]]:
    rows, wrong = planted(args, kind, seed)
    settings = common.cifar_settings(args) if kind == "class" else common.agiqa_settings(args)
    config = common.make_project(
        args, f"wrong-{kind}", [({"kind": kind}, common.in_splits(rows, []))], **settings, seed=seed
    )
    learner = common.first_learner(config)
    queue = run_stages(config, ["sample_losses", "review_queue"])["review_queue"].table()
    for name, positions, (suspicion, flagged) in (
        ("review_queue", queue["row"].to_numpy(), (queue["suspicion"].to_numpy(), queue["flagged"].to_numpy())),
        ("cleanlab", learner.task.table_rows[learner.task.train], cleanlab(learner, kind, seed)),
    ):
        counted = wrong[positions] >= 0
        yield f"{name} AP", average_precision_score(wrong[positions][counted], suspicion[counted])
        yield f"{name} F1", f1_score(wrong[positions][counted], flagged[counted])


def main() -> None:
    args = common.arguments(__doc__, ["class", "rating", "pair"])
    for kind in args.only:
        figures = defaultdict(list)
        for seed in range(args.seed, args.seed + 5):
            for name, value in measure(args, kind, seed):
                figures[name].append(value)
        print(
            f"{kind}: " + ", ".join(f"{name} {common.summary(values)}" for name, values in figures.items()), flush=True
        )


if __name__ == "__main__":
    main()
