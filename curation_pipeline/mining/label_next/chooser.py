"""What to label next: the batch whose labels would most reduce the variance of the head's predictions.

What a rating tells does not depend on the head, and variance alone then favours odd images. So images to rate are
herded to stand for the whole pool, and variance only orders them.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE
from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.label_next.herding import herd
from curation_pipeline.mining.label_next.variance_reduction import greedy_variance_reduction
from curation_pipeline.reward.arrays.hashing import hash_ids
from curation_pipeline.reward.arrays.indexing import distinct, first_occurrences
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_COLUMNS = 1536
_CANDIDATES = 2500
# The head's own penalty would spend the budget on a few strong directions, again and again.
_OPTIMISM = 0.1
_MOST_ANSWERS = 20_000
_RATING_CURVATURE = 2.0
_NONE = -1  # in place of a question's second item


class _Described(NamedTuple):
    direction: torch.Tensor  # [questions, columns], the answered ones first
    curvature: torch.Tensor  # [questions]
    penalties: torch.Tensor  # [columns]
    of_image: torch.Tensor  # [columns]: whether it is one of the image's own features


@dataclass
class QuestionChooser:
    """A *question* is two indices into items: a pair to compare, or one image and -1.

    With no task, nothing is known.
    """

    embeddings: Embeddings
    task: Task | None
    checkpoint: Checkpoint | None
    prompts: bool
    seed: int = 0

    def images(self, items: Items, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices [n, 1], best first, and the share of the remaining variance that each removes."""
        sample = np.random.default_rng(self.seed).permutation(len(items))[: most_candidates(budget)]
        chosen, gains = self._choose(items, np.column_stack([sample, np.full(len(sample), _NONE)]), budget)
        return chosen[:, :1], gains

    def pairs(self, items: Items, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs [n, 2] of one prompt that no judgement has compared, best first, and their gains as in `images`."""
        pairs = same_prompt_pairs(items.prompt, most_candidates(budget), np.random.default_rng(self.seed))
        return self._choose(items, pairs[~self._already_compared(items.image_ids[pairs])], budget)

    def _already_compared(self, pairs: np.ndarray) -> np.ndarray:
        seen, task = set[tuple[bytes, ...]](), self.task
        if task is not None:
            ids = task.items.image_ids
            offered = np.isin(hash_ids(ids), hash_ids(pairs.ravel()))[task.item]
            for row in np.flatnonzero(np.add.reduceat(offered.astype(int), task.offsets[:-1]) > 1).tolist():
                seen.update(combinations(sorted(ids[task.item[task.offsets[row] : task.offsets[row + 1]]].tolist()), 2))
        return np.array([tuple(sorted(pair)) in seen for pair in pairs.tolist()], bool)

    def _choose(self, items: Items, questions: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
        if not (len(questions) and budget):
            return questions[:0], np.zeros(0)
        answered, weight = self._answered()
        direction, curvature, penalties, of_image = self._describe(answered, questions, items)
        known, rated = len(answered), np.flatnonzero(answered[:, 1] == _NONE)
        herds = questions[0, 1] == _NONE and (self.task is None or self.task.head == SCORE)
        labelled_items = (
            len(distinct(self.task.item[self.task.offsets[self.task.train]])) * len(rated) / known if self.task else 0
        )
        precision = torch.diag(penalties * _OPTIMISM).double()
        picks, gains = np.arange(known), list[float]()
        chosen, weights = np.zeros(0, int), curvature * torch.where(torch.arange(len(curvature)) < known, weight, 1)
        # A large budget is spent over several draws of candidates, since the work grows with the square of one draw.
        for draw in np.array_split(np.arange(len(questions)), -(-len(questions) // _CANDIDATES)):
            for part in np.array_split(picks, len(picks) // _CANDIDATES + 1):
                precision += gram_matrix(direction[part].double().mul_(weights[part].sqrt()[:, None]).T)
            spread = torch.linalg.solve_triangular(
                torch.linalg.cholesky(precision), direction[known + draw].double().T, upper=False
            ).float()
            count, among = -(-budget * (draw[-1] + 1) // len(questions)) - len(gains), list(range(len(draw)))
            if herds:
                labelled_share = (labelled_items + len(chosen)) / (labelled_items + len(items))
                new, labelled = (direction[own][:, of_image] for own in (known + draw, np.r_[rated, known + chosen]))
                among = herd(new, labelled, count, labelled_share)
            own, own_gains = greedy_variance_reduction(gram_matrix(spread.T), 1 / curvature[known + draw], among, count)
            picks, gains, chosen = known + draw[own], gains + own_gains, np.r_[chosen, draw[own]]
        return questions[chosen], np.array(gains)

    def _describe(self, answered: np.ndarray, questions: np.ndarray, items: Items) -> _Described:
        """`answered` is about the task's items, and `questions` about the given ones."""
        asked = np.where(questions == _NONE, _NONE, questions + (len(self.task.items) if self.task else 0))
        used, renumbered = np.unique(np.concatenate([[[_NONE, _NONE]], answered, asked]), return_inverse=True)
        everything = renumbered.reshape(-1, 2)[1:] - 1
        items = (self.task.items.joined(items) if self.task else items).take(used[1:])
        design = DesignMatrix(self.embeddings, items, SCORE, np.arange(len(items)), prompts=self.prompts)
        penalties = self._regularisation().penalties(design)
        columns = (design.column_variance / penalties).topk(min(_COLUMNS, len(penalties))).indices.sort().values
        direction, paired = torch.empty(len(everything), len(columns)), torch.from_numpy(everything[:, 1:] != _NONE)
        for part in np.array_split(np.arange(len(everything)), len(everything) // _CANDIDATES + 1):
            first, second = (design.rows(own.clip(0))[:, 0] for own in everything[part].T)
            direction[part] = torch.from_numpy((first - second * paired[part]).numpy().take(columns.numpy(), 1))
        return _Described(
            direction,
            self._curvature(items, everything),
            penalties[columns],
            torch.from_numpy(np.isin(design.block_of_column, design.features.layout.image_blocks))[columns],
        )

    def _answered(self) -> tuple[np.ndarray, float]:
        """The training questions, a group as a chain of pairs, and how many answers each one stands for."""
        if (task := self.task) is None:
            return np.zeros((0, 2), int), 1.0
        rows = task.train[np.sort(first_occurrences(task.questions.of_row[task.train]))]
        worth = task.questions.discounts(task.train).sum() / len(rows)
        entries, alone = task.entries_of(rows), np.repeat(task.sizes[rows] == 1, task.sizes[rows])
        chained = entries[~alone & ~np.isin(entries, task.offsets)]
        singles = np.column_stack([task.item[entries[alone]], np.full(alone.sum(), _NONE)])
        answered = np.concatenate([singles, np.column_stack([task.item[chained], task.item[chained - 1]])])
        sample = answered[np.random.default_rng(self.seed).permutation(len(answered))[:_MOST_ANSWERS]]
        return sample, worth * len(answered) / len(sample)

    def _regularisation(self) -> Regularisation:
        name = self.task and (self.task.name if self.task.head == CLASSES else f"{self.task.aspect}/{SCORE}")
        summary = self.checkpoint.lineage["heads"].get(name) if self.checkpoint else None
        if not summary:
            return Regularisation()
        l2, beside = max(summary["l2"], Regularisation.l2), tuple(summary.get("beside", ()))
        return Regularisation(l2, summary["text"], summary["product"], beside=beside)

    def _curvature(self, items: Items, questions: np.ndarray) -> torch.Tensor:
        """What an answer tells: little where the model already knows the winner or the class."""
        first, second = torch.from_numpy(questions).T
        if not (self.checkpoint and self.task and self.task.aspect in self.checkpoint.aspects):
            return torch.where(second == _NONE, _RATING_CURVATURE, 0.25)
        head = self.checkpoint.scoring_head(self.task.aspect)
        if head.spec.head == REGIONS:
            return torch.full((len(questions),), _RATING_CURVATURE)
        outputs = head.on_cached(CachedViews(self.embeddings, items, head.features.layout), np.arange(len(items)))[:, 0]
        if head.spec.classes:
            return (1 - outputs.softmax(-1).square().sum(-1))[first].clamp(min=1e-3) / 2
        wins = (outputs[first, 0] - outputs[second, 0]).sigmoid()
        return torch.where(second == _NONE, _RATING_CURVATURE, (wins * (1 - wins)).clamp(min=1e-3))


def most_candidates(budget: int) -> int:
    """Where there are more images or pairs than this, so many are drawn at random to choose from."""
    return max(_CANDIDATES, 4 * budget)


def count_pairs(prompt: np.ndarray) -> int:
    sizes = np.bincount(prompt + 1)
    return int((sizes * (sizes - 1) // 2).sum())


def same_prompt_pairs(prompt: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct pairs [n, 2] of items with one prompt; items with none (-1) pair with each other."""
    if not len(prompt):
        return np.zeros((0, 2), int)
    order = np.argsort(prompt, kind="stable")
    _, starts, sizes = np.unique(prompt[order], return_index=True, return_counts=True)
    if count_pairs(prompt) <= 4 * count:
        pairs = np.concatenate(
            [start + np.column_stack(np.triu_indices(size, 1)) for start, size in zip(starts, sizes, strict=True)]
        )
    else:
        group = np.repeat(np.arange(len(sizes)), sizes)
        first = rng.choice(np.flatnonzero(sizes[group] > 1), 2 * count)
        start, size = starts[group[first]], sizes[group[first]]
        pairs = np.column_stack([first, start + (first - start + rng.integers(1, size)) % size])
    return rng.permutation(np.unique(np.sort(order[pairs], axis=1), axis=0))[:count]
