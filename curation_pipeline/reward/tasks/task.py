"""Judgements as arrays. A *task* is what one head learns from: the judgements of one aspect that share that head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.kinds.base import Kind, Predictions
from curation_pipeline.feedback.raters.answers import SourceAnswers
from curation_pipeline.feedback.rating_scales import Anchor
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.reward.arrays.hashing import array_digest, hash_columns, hash_ids, hash_texts
from curation_pipeline.reward.arrays.indexing import distinct, first_occurrences, positions_of, renumber
from curation_pipeline.reward.scales.ends import scale_ends_of
from curation_pipeline.reward.scales.scale import Scale

LARGE_TASK_ROWS = 20_000  # training rows
_MAX_PAIRS_IN_BATCH = 1 << 22
# The answers to one question share whatever the head cannot see in its images: about this much of their variance.
_SHARED_BY_REPEATS = 0.2


@dataclass(frozen=True)
class Source:
    """Sources with one `link` are taken to be on one scale."""

    name: str
    kind: Kind
    loss: str
    link: str
    ratio: float | None = None
    stated_ratings: tuple[float, ...] = ()  # by `range` or `scores`; with them, no value of the source is wild
    first_of_range: int | None = None  # the number of the first source whose ratings have the same range
    anchor: Anchor | None = None  # how its link lies over link 0, where the ends of their ranges say that


@dataclass(frozen=True)
class Items:
    """What a head scores: images, each under a prompt or none."""

    image_ids: np.ndarray  # packed
    prompt: np.ndarray  # an index into `prompts`, or -1
    prompts: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.image_ids)

    @classmethod
    def of(cls, image_ids: Sequence[str], prompts: Sequence[str | None]) -> "Items":
        index, names = factorise(pa.array(prompts, pa.string()))
        return cls(pack_ids(image_ids), index, names)

    @cached_property
    def keys(self) -> np.ndarray:
        """uint64 [items]: a key of each item's image and prompt, which is the same in every run."""
        return hash_columns(hash_ids(self.image_ids), np.append(hash_texts(self.prompts), np.uint64(0))[self.prompt])

    def take(self, indices: np.ndarray) -> "Items":
        return Items(self.image_ids[indices], self.prompt[indices], self.prompts)

    def joined(self, other: "Items") -> "Items":
        prompt = np.concatenate([self.prompt, np.where(other.prompt < 0, -1, other.prompt + len(self.prompts))])
        return Items(np.concatenate([self.image_ids, other.image_ids]), prompt, [*self.prompts, *other.prompts])


class Batch(NamedTuple):
    """Judgements of one source, padded to one size."""

    source: int
    rows: np.ndarray  # [n]
    entries: np.ndarray  # [n, images]; padding repeats the first
    valid: np.ndarray  # [n, images]


@dataclass(frozen=True)
class Task:
    """A *row* is a judgement, and an *entry* one of its images: row i has the entries offsets[i] to offsets[i + 1].

    A *question* is what the rows of one source about the same items answer.
    """

    aspect: str
    head: str
    sources: Sequence[Source]
    items: Items
    table_rows: np.ndarray  # [rows], into the judgements table
    source: np.ndarray  # [rows]
    split: np.ndarray  # [rows], into SPLITS
    group: np.ndarray  # [rows]
    weight: np.ndarray  # [rows]
    offsets: np.ndarray  # [rows + 1]
    item: np.ndarray  # [entries]
    target: np.ndarray  # [entries, slots of one image]
    classes: Sequence[str] = field(default=())
    outlier_rows: np.ndarray = field(
        default_factory=lambda: np.zeros(0, int)
    )  # such as 999 among stars; their weight is 0
    sample_keys: np.ndarray | None = None  # uint64 [rows], from the sample ids
    group_names: pa.Array | None = None  # what the numbers in `group` stand for
    versions: Versions = field(default_factory=Versions)

    @property
    def name(self) -> str:
        return f"{self.aspect}/{self.head}"

    @property
    def output_count(self) -> int:
        return max(len(self.classes), 1)

    @cached_property
    def is_large(self) -> bool:
        """Whether fitting is dear enough to build on earlier fits. A small task's results never depend on history."""
        return len(self.train) >= LARGE_TASK_ROWS

    @cached_property
    def terms(self) -> str:
        """A digest of what the labels mean, without any of them."""
        kinds = [(type(own.kind).__module__, type(own.kind).__qualname__, own.kind.name) for own in self.sources]
        sources = [
            (own.name, own.loss, own.link, own.ratio, own.stated_ratings, not own.anchor) for own in self.sources
        ]
        return array_digest(self.aspect, self.head, list(self.classes), kinds, sources)

    @cached_property
    def digest(self) -> str:
        """A digest of everything here that a fit can depend on."""
        rows = (self.source, self.split, self.group, self.weight, self.offsets, self.outlier_rows, self.row_keys)
        return array_digest(self.terms, self.items.keys, self.item, self.picture, self.target, *rows)

    @property
    def row_keys(self) -> np.ndarray:
        """uint64 [rows]: a key that each judgement keeps from run to run."""
        return hash_columns(self.table_rows) if self.sample_keys is None else self.sample_keys

    @cached_property
    def content_keys(self) -> np.ndarray:
        """uint64 [rows]: a key that changes when a judgement's label, items, source, split or weight does."""
        slots = np.random.default_rng(0).random(self.target.shape[1])
        entries = hash_columns(self.items.keys[self.item], (self.target * slots).sum(1).view(np.uint64))
        sources = hash_texts(source.name for source in self.sources)[self.source]
        weights = self.weight.astype(np.float64).view(np.uint64)
        return hash_columns(self.row_keys, np.add.reduceat(entries, self.offsets[:-1]), sources, self.split, weights)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def train(self) -> np.ndarray:
        return self.rows_of(TRAIN)

    @cached_property
    def image(self) -> np.ndarray:
        """[entries]: a number that identical images share."""
        ids = self.items.image_ids
        if (ids[1:] >= ids[:-1]).all():
            return np.append(0, np.cumsum(ids[1:] != ids[:-1]))[self.item]
        return np.unique(ids, return_inverse=True)[1][self.item]

    @cached_property
    def picture(self) -> np.ndarray:
        """[entries]: a number that all versions of one picture share, such as its copies and crops."""
        if not len(self.versions.image_ids):
            return self.image
        return np.unique(self.versions.picture_of(self.items.image_ids), return_inverse=True)[1][self.item]

    @cached_property
    def by_item(self) -> np.ndarray:
        """[entries]: the entries of each row, in the order of their items."""
        rows = np.repeat(np.arange(len(self.source)), self.sizes)
        return np.argsort(rows * len(self.items) + self.item, kind="stable")

    @cached_property
    def _size(self) -> int:
        """The number of images in every row, or 0 where that varies."""
        return int(self.sizes[0]) if len(self.sizes) and not np.ptp(self.sizes) else 0

    @cached_property
    def prompt(self) -> np.ndarray:
        """[rows]: the index of each row's prompt, or -1."""
        return self.items.prompt[self.item[self.offsets[:-1]]]

    @cached_property
    def question(self) -> np.ndarray:
        """[rows]: the number of each row's question. Comparisons of the same items are one, in whatever order."""
        rng = np.random.default_rng(0)
        ordered = np.array([not source.kind.compares for source in self.sources])[np.repeat(self.source, self.sizes)]
        place = (np.arange(len(self.item)) - np.repeat(self.offsets[:-1], self.sizes)) * ordered
        keys = np.add.reduceat(random_keys(rng, self.item) * (2 * place + 1).astype(np.uint64), self.offsets[:-1])
        question = np.unique(keys + random_keys(rng, self.source), return_inverse=True)[1]
        return renumber(first_occurrences(question)[question])[1]

    @cached_property
    def has_repeats(self) -> bool:
        return int(self.question.max()) + 1 < len(self.question)

    def count_questions(self, rows: np.ndarray) -> int:
        return len(distinct(self.question[rows])) if self.has_repeats else len(rows)

    def items_of(self, rows: np.ndarray) -> np.ndarray:
        return distinct(self.item[self.entries_of(rows)])

    def discount(self, rows: np.ndarray) -> np.ndarray:
        """What each of these rows is worth beside a question's only answer. Many answers are worth about five."""
        answers = np.bincount(self.question[rows])[self.question[rows]] if self.has_repeats else np.ones(len(rows))
        return 1 / (1 + (answers - 1) * _SHARED_BY_REPEATS)

    def without_outliers(self, rows: np.ndarray) -> np.ndarray:
        """The rows that are not wild."""
        return rows[~np.isin(rows, self.outlier_rows)] if len(self.outlier_rows) else rows.copy()

    def answers(self, rows: np.ndarray, raters: np.ndarray) -> SourceAnswers:
        """Rows of one source. `raters` has a number, or -1, for every row of the task."""
        entries, offsets = self.entries_of(rows), np.concatenate([[0], np.cumsum(self.sizes[rows])])
        kind = self.sources[self.source[rows[0]]].kind
        return SourceAnswers(kind, offsets, self.item[entries], self.target[entries, 0], raters[rows])

    def rows_of(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def entries_of(self, rows: np.ndarray) -> np.ndarray:
        """The entries of these rows, row after row."""
        if self._size:
            return self._entry_grid(rows).reshape(-1)
        sizes = self.sizes[rows]
        return np.repeat(self.offsets[rows] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())

    def any_entry(self, by_entry: np.ndarray) -> np.ndarray:
        """[rows]: whether `by_entry` [entries] is true for any of each row's images."""
        return np.logical_or.reduceat(by_entry, self.offsets[:-1])

    def _entry_grid(self, rows: np.ndarray) -> np.ndarray:
        """[n, images], where all rows have one size. It is built by column, since numpy is slow along a short axis."""
        first = self._size * np.asarray(rows, np.int64)
        return np.column_stack([first + place for place in range(self._size)])

    @cached_property
    def link(self) -> np.ndarray:
        """Each source's link. Link 0 sets the head's own scale: that of the first ratings that it is trained on."""
        trained = np.bincount(self.source[self.train], minlength=len(self.sources)) > 0
        order = sorted(range(len(trained)), key=lambda s: (not trained[s], not self.sources[s].kind.has_scale))
        names = list(dict.fromkeys(self.sources[index].link for index in order))
        return np.array([names.index(source.link) for source in self.sources])

    def scales(self, *, by_rank: bool) -> list[Scale | None]:
        """For each source, from its link's training ratings; a link that is only evaluated on uses its own.

        An anchored link takes the ratings of link 0, laid over its range, since its own may all be of bad images.
        """
        found: list[Scale | None] = []
        for source, link in zip(self.sources, self.link, strict=True):
            if not source.kind.has_scale:
                found.append(None)
                continue
            linked = self.link[self.source] == (0 if source.anchor else link)
            rows = self.train[linked[self.train]] if linked[self.train].any() else np.flatnonzero(linked)
            ratings = self.target[self.offsets[self.without_outliers(rows)], 0]
            if source.anchor:
                ratings = source.anchor.from_first(ratings)
            stated = [rating for other in self.sources if other.link == source.link for rating in other.stated_ratings]
            scale = Scale.by_rank(ratings) if by_rank else Scale.linear(ratings)
            if (self.sizes[rows] == 1).all():  # a number for several images says nothing of the range of one's score
                scale = replace(scale, ends=scale_ends_of([ratings.min(), ratings.max(), *stated]))
            found.append(scale)
        return found

    @cached_property
    def linear_scales(self) -> list[Scale | None]:
        return self.scales(by_rank=False)

    @cached_property
    def rank_scales(self) -> list[Scale | None]:
        return self.scales(by_rank=True)

    def batch(self, rows: np.ndarray) -> Batch:
        if self._size:
            return Batch(
                int(self.source[rows[0]]), rows, self._entry_grid(rows), np.ones((len(rows), self._size), bool)
            )
        sizes = self.sizes[rows]
        valid = np.arange(sizes.max()) < sizes[:, None]
        return Batch(int(self.source[rows[0]]), rows, self.offsets[rows, None] + np.arange(sizes.max()) * valid, valid)

    def batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """By source and rough size. A source of single images or pairs makes one batch."""
        keys = self.source[rows] * 64 + np.ceil(np.log2(self._size or self.sizes[rows])).astype(int)
        for key in distinct(keys):
            alike = rows[keys == key]
            step = len(alike) if key % 64 <= 1 else max(_MAX_PAIRS_IN_BATCH >> 2 * int(key % 64), 1)
            yield from (self.batch(alike[start : start + step]) for start in range(0, len(alike), step))

    def labels(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The batch's targets and valid slots, both [n, slots]."""
        slots = self.target.shape[1]
        valid = batch.valid if slots == 1 else np.repeat(batch.valid, slots, axis=1)
        targets = self.target.take(batch.entries, 0).reshape(valid.shape)
        return (targets if self._size else targets * valid), valid

    def standard_labels(self, batch: Batch, scales: Sequence[Scale | None]) -> tuple[torch.Tensor, torch.Tensor]:
        targets, valid = map(torch.from_numpy, self.labels(batch))
        scale = scales[batch.source]
        return (scale.to_standard(targets) if scale else targets).float(), valid

    def predictions(self, batch: Batch, outputs: np.ndarray) -> Predictions:
        """`outputs` is [entries, slots of one image, outputs] for the whole task, ratings on the user's scale."""
        return Predictions(
            outputs.take(batch.entries, 0).reshape(len(batch.rows), -1, self.output_count), *self.labels(batch)
        )

    def empty_outputs(self) -> np.ndarray:
        return np.zeros((*self.target.shape, self.output_count), np.float32)

    def losses(self, rows: np.ndarray, outputs: np.ndarray, *, by_rank: bool = False) -> np.ndarray:
        """Each row's loss. Ratings count in standard deviations of their scale, so that sources compare."""
        losses, scales = np.zeros(len(self.source)), self.rank_scales if by_rank else self.linear_scales
        for batch in self.batches(rows):
            source, scale = self.sources[batch.source], scales[batch.source]
            predicted = torch.from_numpy(self.predictions(batch, outputs).outputs)
            predicted = scale.to_standard(predicted) if scale else predicted
            loss = source.kind.loss(predicted, *self.standard_labels(batch, scales), source.loss)
            losses[batch.rows] = loss.clamp(min=0).numpy()
        return losses[rows]


def random_keys(rng: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
    """A random 64-bit key for each number, so that a sum of keys stands for a set of numbers."""
    return rng.integers(0, 2**64, numbers.max() + 1, np.uint64)[numbers]


def factorise(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """An index for each value (-1 for null) into the sorted distinct values, so that row order plays no part."""
    index, names = factorise_to_arrow(values)
    return index, names.to_pylist()


def factorise_to_arrow(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Like `codes`, but the distinct values stay an Arrow array."""
    encoded = pc.dictionary_encode(values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))
    if not encoded.num_chunks:
        return np.zeros(0, np.int64), pa.array([], pa.string())
    encoded = encoded.combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    rank = positions_of(order, len(order) + 1)  # its last place is for null
    return rank[encoded.indices.fill_null(-1).to_numpy()], encoded.dictionary.take(order)
