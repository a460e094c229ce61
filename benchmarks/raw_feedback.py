"""The main job on feedback as people give it. Every project is run by `dagster asset materialize`.

studies: OASIS with all raters, 20 and one, and Calista. consensus, halves: the consensus against other raters.
likes: correct 0/1 ratings, and 15 ratings. stars: AGIQA as whole stars with planted mistakes.
raters: simulated raters among the real ones. pages: Calista's unseen pages.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import common
import numpy as np
import studies
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import roc_auc_score

from curation_pipeline import Project
from curation_pipeline.evaluation.headlines import arm_figures, headlines, matching_row, subset_comparisons

Figures = Iterator[tuple[str, float]]
QUICK = {"evaluation": {"compare": False}}  # where the arms are not looked at
DRAWS, CONSENSUS_DRAWS = 4, 15


def flagged_share(project: Project) -> float:
    """Of the labels of raters who are not marked."""
    queue = project.table("review_queue").to_pylist()
    return float(np.mean([row["flagged"] for row in queue if "unreliable_rater" not in row["issues"]]))


def of_a_study(project: Project) -> Figures:
    table = project.table("evaluation")
    arms, (compared,) = {row["arm"]: row["value"] for row in arm_figures(table)}, subset_comparisons(table)
    yield "flagged", flagged_share(project)
    yield "raters marked", sum(project.table("raters")["unreliable"].to_pylist())
    yield from ((arm, arms[arm]) for arm in ("checkpoint", "ceiling", "all", "subset", "random") if arm in arms)
    yield "checkpoint less all", arms["checkpoint"] - arms["all"]
    yield "subset clearly below random", compared.sign < 0
    if matching_row(table, compared.subset, "random", "lead_over_all")["high"] < 0:
        yield "gap closed, where it is clear", (arms["subset"] - arms["random"]) / (arms["all"] - arms["random"])


def of_the_consensus(
    args: argparse.Namespace, project: Project, data: str, rows: common.Rows, truth: dict[str, float]
) -> Figures:
    def agreement(project: Project, column: str) -> float:
        return spearmanr(*studies.beside(project, "consensus", column, truth)).statistic

    mean, consensus = agreement(project, "mean"), agreement(project, "consensus")
    yield from (("mean", mean), ("consensus", consensus), ("consensus less mean", consensus - mean))
    if data == "oasis":
        (low, true), (high, _) = (studies.beside(project, "consensus", end, truth) for end in ("low", "high"))
        yield "truth within the interval", np.mean((np.array(low) <= true) & (np.array(high) >= true))
    if any(project.table("raters")["unreliable"].to_pylist()):
        without = studies.run(args, data, rows, {"exclude_raters": "unreliable"}, **QUICK)
        yield "gain from leaving marked raters out", agreement(without, "consensus") - consensus


def whole_studies(args: argparse.Namespace) -> Figures:
    for raters, draws in ((20, DRAWS), (1, DRAWS), (None, 1)):
        for draw in range(draws):
            rows, _ = studies.oasis(args, raters, draw)
            found = of_a_study(studies.run(args, "oasis", rows))
            yield from ((f"OASIS, {raters or 'all'} raters: {name}", value) for name, value in found)
    yield from ((f"Calista: {name}", v) for name, v in of_a_study(studies.run(args, "calista", studies.calista(args))))


def consensus(args: argparse.Namespace) -> Figures:
    """Twenty raters, against the means of all the others. How good their plain mean is varies much with the draw."""
    for draw in range(CONSENSUS_DRAWS):
        rows, others = studies.oasis(args, 20, draw)
        project = studies.run(args, "oasis", rows, **QUICK, train={"data": "all"}, select={"strategy": "random"})
        yield from of_the_consensus(args, project, "oasis", rows, studies.mean_ratings(others))


def halves(args: argparse.Namespace) -> Figures:
    """Half of the raters make the study, and the other half its truth."""
    rows, others = studies.oasis(args, 378)
    found = of_the_consensus(
        args, studies.run(args, "oasis", rows, **QUICK), "oasis", rows, studies.mean_ratings(others)
    )
    yield from ((f"OASIS, half the raters: {name}", value) for name, value in found)
    votes = studies.calista(args)
    names = np.random.default_rng(args.seed).permutation(sorted({vote["rater"] for vote in votes}))
    for half in (set(names[::2]), set(names[1::2])):
        rows, truth = (
            [v for v in votes if v["rater"] in half],
            studies.bradley_terry([v for v in votes if v["rater"] not in half]),
        )
        found = of_the_consensus(args, studies.run(args, "calista", rows, **QUICK), "calista", rows, truth)
        yield from ((f"Calista, half the raters: {name}", value) for name, value in found)


def likes(args: argparse.Namespace) -> Figures:
    means = {
        "agiqa": common.agiqa(args),
        "oasis": [
            {"image": image, "rating": mean} for image, mean in studies.mean_ratings(studies.oasis(args)[0]).items()
        ],
    }
    rng = np.random.default_rng(args.seed)
    for data, rows in means.items():
        cut = np.quantile([row["rating"] for row in rows], 0.93)
        project = studies.run(args, data, [row | {"rating": int(row["rating"] > cut)} for row in rows])
        yield from ((f"{data} as 0/1: {name}", value) for name, value in of_a_study(project))
        yield f"{data} as 0/1: ones in the subset", np.mean(np.array(project.table("hard_subset")["label"]) == "1")
        for _ in range(3):
            few = [rows[index] for index in rng.permutation(len(rows))[:15]]
            yield f"{data}, 15 ratings: flagged", flagged_share(studies.run(args, data, few, **QUICK))


def stars(args: argparse.Namespace) -> Figures:
    right, rng = studies.stars(args), np.random.default_rng(args.seed)
    for _ in range(3):
        rows = [row | {"rating": 6 - row["rating"]} if rng.random() < 0.15 else row for row in right]
        wild = rng.integers(len(rows))
        rows[wild] = rows[wild] | {"rating": 999}
        queue = studies.run(args, "agiqa", rows, **QUICK).table("review_queue")
        wrong = np.array([rows[row] != right[row] for row in queue["row"].to_pylist()])
        flagged = queue["flagged"].to_numpy()
        yield from (("precision", wrong[flagged].mean()), ("recall", flagged[wrong].mean()))
        yield from (("share wrong", wrong.mean()), ("mean suspicion", queue["suspicion"].to_numpy().mean()))


def raters(args: argparse.Namespace) -> Figures:
    """Each simulated rater answers the questions of a real one. They number a tenth of the real ones."""
    rng = np.random.default_rng(args.seed)
    for data, draw in [("calista", 0), ("calista", 1), ("calista", 2), ("oasis", 0)]:
        rows, sittings = (
            studies.calista(args) if data == "calista" else studies.oasis(args, 100, draw)[0],
            defaultdict(list),
        )
        for row in rows:
            sittings[row["rater"]].append(row)
        role, values = ("winner", ["a", "b"]) if data == "calista" else ("rating", list(range(1, 8)))
        full = [votes for votes in sittings.values() if len(votes) >= 25]
        for number in range(len(sittings) // 10):
            habit = ("random", "left")[number % 2]
            rows += [
                row
                | {"rater": f"{habit}-{number}", role: values[rng.integers(len(values)) if habit == "random" else 0]}
                for row in full[rng.integers(len(full))]
            ]
        table = studies.run(args, data, rows, **QUICK, train={"data": "all"}).table("raters").to_pylist()
        for habit in ("random", "left"):
            compared = [row for row in table if row["rater"] in sittings or row["rater"].startswith(habit)]
            planted = [row["rater"] not in sittings for row in compared]
            yield f"{data}, {habit}: AUC", roc_auc_score(planted, [row["mistake_share"] or 0 for row in compared])
            yield (
                f"{data}, {habit}: marked",
                np.mean([row["unreliable"] for row in compared if row["rater"] not in sittings]),
            )


def pages(args: argparse.Namespace) -> Figures:
    """Five projects, each without any vote on a fifth of the pages. The truth is from the accepted sittings."""
    votes, scored = studies.calista(args), []
    truth = studies.bradley_terry([vote for vote in votes if vote["accepted"] == "1"])
    for _, unseen in common.five_folds([{"image": image} for image in truth], "image", args.seed):
        names = {row["image"] for row in unseen}
        project = studies.run(args, "calista", [v for v in votes if not {v["image_a"], v["image_b"]} & names], **QUICK)
        scored.append(studies.beside(project, "image_scores", "score", {name: truth[name] for name in names}))
    yield "Pearson on unseen pages", pearsonr(*np.concatenate(scored, axis=1)).statistic
    table = studies.run(args, "calista", votes, **QUICK).table("evaluation")
    (headline,) = headlines(table)
    yield from (("the product's cv accuracy", headline.row["value"]), ("its ceiling", headline.ceiling))
    yield from (
        ("its cv plcc_means", r["value"])
        for r in table.to_pylist()
        if (r["arm"], r["metric"]) == ("checkpoint", "plcc_means")
    )


PARTS = {
    "studies": whole_studies,
    "consensus": consensus,
    "halves": halves,
    "likes": likes,
    "stars": stars,
    "raters": raters,
    "pages": pages,
}


def main() -> None:
    args = common.arguments(__doc__, list(PARTS))
    for part in args.only:
        figures = defaultdict(list)
        for name, value in PARTS[part](args):
            figures[name].append(float(value))
        for name, values in figures.items():
            each = f" ({', '.join(f'{value:.3f}' for value in values)})" if len(values) > 1 else ""
            print(f"{name}: {np.mean(values):.4f}{each}", flush=True)


if __name__ == "__main__":
    main()
