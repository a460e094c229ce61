"""Chooses the batch of new questions whose answers would most reduce the variance of a linear head's outputs.

A *question* is two indices into items (images under a prompt): a pair to compare, or one image and -1. Its *direction*
x is that image's features, or the difference of the pair's. An answer's *curvature* c is how much it tells, which is
little where the model already knows the outcome. The head's weights are then normal, with

    precision = diag(penalties) + the sum of c * outer(x, x) over the answered questions

A rating tells the same whatever the head predicts, and variance alone then favours odd images. So images to rate are
picked by kernel herding, to stand for the whole pool, and variance only puts them in order.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE
from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.label_next.candidates import (
    CANDIDATES_PER_DRAW,
    already_compared,
    max_candidates,
    same_prompt_pairs,
)
from curation_pipeline.mining.label_next.herding import herd
from curation_pipeline.mining.label_next.variance_reduction import greedy_variance_reduction
from curation_pipeline.reward.arrays.indexing import distinct, first_occurrences
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_MAX_COLUMNS = 1536
_MAX_ANSWERED_QUESTIONS = 20_000  # a larger number is sampled, and weighted up
# The head's own penalty would spend the budget on a few strong directions, again and again.
_PENALTY_FACTOR = 0.1
_RATING_CURVATURE = 2.0  # of the squared loss
_EVEN_PAIR_CURVATURE = 0.25  # of the logistic loss, at even odds
_MIN_CURVATURE = 1e-3
_NO_ITEM = -1  # in place of a question's second item


class _QuestionFeatures(NamedTuple):
    """The answered questions followed by the candidates, as the linear head sees them."""

    direction: torch.Tensor  # [questions, columns]
    curvature: torch.Tensor  # [questions]
    penalties: torch.Tensor  # [columns]: the ridge penalty on each weight
    is_image_column: torch.Tensor  # bool [columns]: whether the feature is of the image alone, without its prompt


@dataclass
class QuestionChooser:
    """Chooses new images or pairs to label for one aspect (what is judged, such as quality).

    Attributes:
        embeddings: The cached vectors of images and prompts.
        task: The aspect's judgements so far, or None if it has none.
        checkpoint: The trained model, if there is one. It gives the ridge penalties, and tells which answers are so
            certain that asking would teach little.
        prompts: Whether heads read the prompts too.
        seed: For the draws of candidates.
    """

    embeddings: Embeddings
    task: Task | None
    checkpoint: Checkpoint | None
    prompts: bool
    seed: int = 0

    def choose_images(self, items: Items, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns up to `budget` indices [n, 1] into the items, best first, and the share of variance each removes."""
        drawn_items = np.random.default_rng(self.seed).permutation(len(items))[: max_candidates(budget)]
        candidates = np.column_stack([drawn_items, np.full(len(drawn_items), _NO_ITEM)])
        chosen, gains = self._choose(items, candidates, budget)
        return chosen[:, :1], gains

    def choose_pairs(self, items: Items, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns up to `budget` pairs [n, 2] of items, best first, and the share of variance that each removes.

        The two items of a pair have the same prompt, and no judgement has compared them.
        """
        candidates = same_prompt_pairs(items.prompt, max_candidates(budget), np.random.default_rng(self.seed))
        if self.task is not None:
            candidates = candidates[~already_compared(self.task, items.image_ids[candidates])]
        return self._choose(items, candidates, budget)

    def _choose(self, items: Items, candidates: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best `budget` candidate questions [n, 2], in order, and the share of variance each removes."""
        if not (len(candidates) and budget):
            return candidates[:0], np.zeros(0)
        answered, answers_per_question = self._answered_questions()
        features = self._question_features(answered, candidates, items)
        information = features.curvature.clone()
        information[: len(answered)] *= answers_per_question
        uses_herding = candidates[0, 1] == _NO_ITEM and (self.task is None or self.task.head == SCORE)

        # From here on, a question is an index into `features`.
        rated = np.flatnonzero(answered[:, 1] == _NO_ITEM)
        rated_item_count = self._rated_item_count(len(rated), len(answered))
        precision = torch.diag(features.penalties * _PENALTY_FACTOR).double()
        not_yet_in_precision = np.arange(len(answered))
        chosen = np.zeros(0, int)
        gains: list[float] = []
        # A large budget is spent over several draws of candidates, each of which gets its share of it.
        offered_count = 0
        draw_count = math.ceil(len(candidates) / CANDIDATES_PER_DRAW)
        for draw in np.array_split(len(answered) + np.arange(len(candidates)), draw_count):
            offered_count += len(draw)
            pick_count = math.ceil(budget * offered_count / len(candidates)) - len(chosen)
            if uses_herding:
                known_share = (rated_item_count + len(chosen)) / (rated_item_count + len(items))
                draw_features = features.direction[draw][:, features.is_image_column]
                known_features = features.direction[np.concatenate([rated, chosen])][:, features.is_image_column]
                eligible = herd(draw_features, known_features, pick_count, known_share)
            else:
                eligible = list(range(len(draw)))

            for chunk in _in_chunks(not_yet_in_precision):
                precision += gram_matrix(features.direction[chunk].double().mul_(information[chunk].sqrt()[:, None]).T)
            covariance = _output_covariance(features.direction[draw], precision)
            picks, pick_gains = greedy_variance_reduction(
                covariance, 1 / features.curvature[draw], eligible, pick_count
            )
            not_yet_in_precision = draw[picks]
            chosen = np.concatenate([chosen, draw[picks]])
            gains += pick_gains
        return candidates[chosen - len(answered)], np.array(gains)

    def _answered_questions(self) -> tuple[np.ndarray, float]:
        """Returns the task's distinct training questions [n, 2], and how many independent answers each stands for.

        A judgement of several images becomes a chain of pairs. If there are very many questions, they are a sample.
        """
        task = self.task
        if task is None:
            return np.zeros((0, 2), int), 1.0
        rows = task.train[np.sort(first_occurrences(task.questions.of_row[task.train]))]  # one for each question
        entries = task.entries_of(rows)
        is_single = np.repeat(task.sizes[rows] == 1, task.sizes[rows])
        singles = np.column_stack([task.item[entries[is_single]], np.full(is_single.sum(), _NO_ITEM)])
        after_another = entries[~is_single & ~np.isin(entries, task.offsets)]  # all but the first image of each row
        pairs = np.column_stack([task.item[after_another], task.item[after_another - 1]])
        answered = np.concatenate([singles, pairs])

        sample = answered[np.random.default_rng(self.seed).permutation(len(answered))[:_MAX_ANSWERED_QUESTIONS]]
        answers_per_question = task.questions.discounts(task.train).sum() / len(rows)
        return sample, answers_per_question * len(answered) / len(sample)

    def _rated_item_count(self, single_count: int, answered_count: int) -> float:
        """Estimates how many items have a label of their own.

        `single_count` of the `answered_count` sampled questions are about one image, and the rest about pairs.
        """
        if self.task is None:
            return 0
        first_items = self.task.item[self.task.offsets[self.task.train]]
        return len(distinct(first_items)) * single_count / answered_count

    def _question_features(self, answered: np.ndarray, candidates: np.ndarray, items: Items) -> _QuestionFeatures:
        """Returns the features of the `answered` questions (on the task's items), then `candidates` (on `items`).

        Both are [n, 2]. Only the feature columns that vary most under the prior are kept.
        """
        if self.task is not None:
            candidates = np.where(candidates == _NO_ITEM, _NO_ITEM, candidates + len(self.task.items))
            items = self.task.items.joined(items)
        questions = np.concatenate([answered, candidates])
        # Only the items that some question is about are kept, and numbered anew.
        used_items = np.unique(questions[questions != _NO_ITEM])
        questions = np.where(questions == _NO_ITEM, _NO_ITEM, np.searchsorted(used_items, questions))
        items = items.take(used_items)

        design = DesignMatrix(self.embeddings, items, SCORE, np.arange(len(items)), prompts=self.prompts)
        penalties = self._regularisation().penalties(design)
        prior_variance = design.column_variance / penalties
        columns = prior_variance.topk(min(_MAX_COLUMNS, len(penalties))).indices.sort().values
        direction = torch.empty(len(questions), len(columns))
        for chunk in _in_chunks(np.arange(len(questions))):
            first_items, second_items = questions[chunk].T
            first = design.rows(first_items)[:, 0]
            second = design.rows(second_items.clip(0))[:, 0]
            is_pair = torch.from_numpy(second_items != _NO_ITEM)
            difference = first - second.where(is_pair[:, None], 0)
            direction[chunk] = torch.from_numpy(difference.numpy().take(columns.numpy(), 1))
        is_image_column = torch.from_numpy(np.isin(design.block_of_column, design.features.layout.image_blocks))
        return _QuestionFeatures(
            direction, self._curvature(items, questions), penalties[columns], is_image_column[columns]
        )

    def _regularisation(self) -> Regularisation:
        """Returns the penalties of the checkpoint's head for this aspect, with at least the default `l2`."""
        if self.task is None or not self.checkpoint:
            return Regularisation()
        head_name = self.task.name if self.task.head == CLASSES else f"{self.task.aspect}/{SCORE}"
        summary = self.checkpoint.lineage["heads"].get(head_name)
        if not summary:
            return Regularisation()
        return Regularisation(
            l2=max(summary["l2"], Regularisation.l2),
            text=summary["text"],
            product=summary["product"],
            beside=tuple(summary.get("beside", ())),
        )

    def _curvature(self, items: Items, questions: np.ndarray) -> torch.Tensor:
        """Returns [n] the Fisher information of an answer to each question [n, 2], by the checkpoint's predictions."""
        first, second = torch.from_numpy(questions).T
        is_single = second == _NO_ITEM
        if not (self.checkpoint and self.task and self.task.aspect in self.checkpoint.aspects):
            return torch.where(is_single, _RATING_CURVATURE, _EVEN_PAIR_CURVATURE)
        head = self.checkpoint.scoring_head(self.task.aspect)
        if head.spec.head == REGIONS:
            return torch.full((len(questions),), _RATING_CURVATURE)
        views = CachedViews(self.embeddings, items, head.features.layout)
        outputs = head.on_cached(views, np.arange(len(items)))[:, 0]
        if head.spec.classes:
            gini_impurity = 1 - outputs.softmax(-1).square().sum(-1)
            return gini_impurity[first].clamp(min=_MIN_CURVATURE) / 2
        p_first_wins = (outputs[first, 0] - outputs[second, 0]).sigmoid()
        pair_curvature = (p_first_wins * (1 - p_first_wins)).clamp(min=_MIN_CURVATURE)
        return torch.where(is_single, _RATING_CURVATURE, pair_curvature)


def _output_covariance(directions: torch.Tensor, precision: torch.Tensor) -> torch.Tensor:
    """Returns [n, n] the covariance of the outputs along directions [n, columns], given the weights' precision."""
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(precision), directions.double().T, upper=False)
    return gram_matrix(whitened.float().T)


def _in_chunks(questions: np.ndarray) -> list[np.ndarray]:
    """Splits indices into chunks whose features take no more memory than one draw's."""
    return np.array_split(questions, len(questions) // CANDIDATES_PER_DRAW + 1)
