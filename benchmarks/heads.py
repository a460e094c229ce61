"""The linear head against the residual MLP, on the largest real sets at hand, with a fifth of each held out.

AGIQA's pairs are derived from its scores within a prompt. CIFAR is learned from the crowd's labels and tested on the
original ones. The lead's interval is paired, and times are CPU seconds.
"""

import argparse
import time

import common
import torch

from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.feedback.splits.assignment import TEST
from curation_pipeline.reward.figures.evaluation_set import held_out_sets
from curation_pipeline.reward.fitting.head_training import train_head
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.source_calibration import predict_rows
from curation_pipeline.reward.fitting.weighting import RowWeighting


def learner_of(args: argparse.Namespace, kind: str) -> Learner:
    if kind == "class":
        train, test = next(iter(common.five_folds(common.cifar(args), "image", args.seed)))
        test, settings = [row | {"class": row["truth"]} for row in test], common.cifar_settings(args)
    else:
        train, test = next(iter(common.five_folds(common.agiqa(args), "prompt", args.seed)))
        settings = common.agiqa_settings(args)
    if kind == "pair":
        train, test = common.derived_pairs(train), common.derived_pairs(test)
    config = common.make_project(args, f"heads_{kind}", [({"kind": kind}, common.in_splits(train, test))], **settings)
    return common.first_learner(config)


def compare(learner: Learner) -> str:
    task, runs, said = learner.task, [], []
    eval_set = next(held_out_sets(task, TEST, 500))
    for architecture in ("linear", "residual_mlp"):
        started, weighting = time.process_time(), RowWeighting(TrainSettings(head=architecture))
        trained = train_head(learner, task.train, weighting, torch.device("cpu"))
        seconds, head = time.process_time() - started, trained.head
        calibration = trained.fit.calibration
        runs.append([predict_rows(calibration, lambda i, h=head: h.on_cached(learner.design.views, i), eval_set.rows)])
        said.append(f"{architecture} {eval_set.headline_value(runs[-1]):.4f} in {seconds:.0f} s")
    lead = eval_set.lead(*runs)
    return (
        f"{len(task.train):,} rows, {eval_set.headline_metric}: {', '.join(said)}; "
        f"the network leads by {lead.value:+.4f} ({lead.low:+.4f} to {lead.high:+.4f})"
    )


def main() -> None:
    args = common.arguments(__doc__, ["rating", "pair", "class"])
    for kind in args.only:
        print(f"{kind}: {compare(learner_of(args, kind))}", flush=True)


if __name__ == "__main__":
    main()
