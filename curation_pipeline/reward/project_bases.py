"""Finding, from a project's stored outputs, the basis along which its heads learn from the app's answers.

A *basis* maps an image's vectors to a few hundred columns. A *task* is the judgements that one head learns from.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.words import Words, stored_words
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.fitting.project_basis import (
    MAX_SAMPLED_IMAGES,
    ProjectBasis,
    cached_image_ids,
    read_cached_texts,
)
from curation_pipeline.reward.tasks.task import Task


def is_taught_in_app(task: Task) -> bool:
    """Whether most of the task's training rows are answers from the app, which are few beside the project's images."""
    return task.app_share > 0.5


@dataclass(frozen=True)
class ProjectBases:
    """Gives each task its basis, which is found only when one is first asked for.

    Attributes:
        embeddings: The cached vectors.
        images: What the pipeline's step `image_embeddings` gave, which lists the project's images.
        prompts: What `prompt_embeddings` gave, which has the user's words.
        judgements: The project's feedback.
        app_sources: Those of its sources that are the app's files of answers.
    """

    embeddings: Embeddings
    images: StoredEmbeddings
    prompts: StoredEmbeddings
    judgements: Judgements
    app_sources: list[str]

    def for_task(self, task: Task) -> ProjectBasis:
        """Returns the basis for a task's head. The user's words say what is good, and so only a score has them."""
        words = stored_words(self.prompts.output).get(task.aspect, Words()) if task.head == SCORE else Words()
        return self._without_words.with_words(words, partial(read_cached_texts, self.embeddings))

    @cached_property
    def _without_words(self) -> ProjectBasis:
        """The basis of the project's images and of all that have answers, so that deleting those changes nothing."""
        embeddings = self.embeddings
        is_answer = pc.is_in(self.judgements["source"], pa.array(self.app_sources))
        answered_ids = pack_ids(pc.list_flatten(self.judgements["image_ids"].filter(is_answer)))
        present_ids = pack_ids(self.images.output.table()["image_id"])
        sampled_ids = cached_image_ids(embeddings, np.append(present_ids, answered_ids))[:MAX_SAMPLED_IMAGES]
        cache_keys = [embeddings.cache_key(View(name)) for name in embeddings.info.image_views]
        digest = array_digest(embeddings.cache.path, embeddings.info, cache_keys, sampled_ids)
        return _basis_of(_Sample(digest, embeddings, sampled_ids))


@dataclass(frozen=True)
class _Sample:
    """The images that a basis is found from. Two samples are equal if they have one `digest`."""

    digest: str
    embeddings: Embeddings = field(compare=False)
    image_ids: np.ndarray = field(compare=False)


@lru_cache(1)  # it takes seconds, and most steps of a run need it
def _basis_of(sample: _Sample) -> ProjectBasis:
    return ProjectBasis.find(sample.embeddings, sample.image_ids, partial(read_cached_texts, sample.embeddings))
