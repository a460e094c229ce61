"""Searching the files: by their names, by what their pictures show, or for pictures like another.

A *file* here is an index into `PipelineResults.files`. It is *embedded* once the encoder's vector of its image is in
memory. A *logit* is the cosine of an image's vector and a text's, times the encoder's own scale.
"""

import unicodedata

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.requests.grid import GridQuery
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import Column

_MOST_LIKE_AN_IMAGE = 100  # how many files a search by image keeps, unless the query says

# Texts that fit any picture. Encoders differ in the logits that they give, so a match is measured from those of these.
_NEUTRAL_TEXTS = ("a photo", "an image", "something")
_IMAGES_FOR_USUAL_LOGIT = 2048
_MIN_LEAD = 4.5  # in logits, over the neutral texts
_MIN_SHARE_OF_BEST_LEAD = 0.55


def has_every_word(paths: Column, text: str) -> np.ndarray:
    """Returns [files]: whether each path contains all the text's words, in any order and any letter case."""
    # macOS stores an accented letter as two characters, where a keyboard types one.
    normalised_paths = pc.utf8_normalize(paths, "NFD")
    has_all = np.ones(len(paths), bool)
    for word in unicodedata.normalize("NFD", text).split():
        has_all &= np.asarray(pc.match_substring(normalised_paths, word, ignore_case=True))
    return has_all


def most_alike(run: RunSnapshot, models: CpuModels, query: GridQuery, passes: np.ndarray) -> np.ndarray:
    """Returns the files that are most like the query's words or image, the most alike first.

    If the query has a `top`, there are that many. Otherwise a search by words keeps the pictures that seem to show
    them, which may be none, and a search by image keeps 100. Only embedded files for which `passes` [files] holds are
    returned. It raises Rejected if no image, or not the one searched for, is embedded yet.
    """
    if run.features is None:
        raise Rejected("This search needs embeddings, and none are ready yet.")
    vectors = run.features.pooled
    if query.like:
        image = run.results.image_of_file[run.results.first_file_with(query.like)]
        if not run.is_embedded[image]:
            raise Rejected("This image is not embedded yet.")
        direction = vectors[run.feature_row_of_image[image]]
    else:
        direction = models.encode_texts([query.words])[0]
    cosines = vectors @ direction

    row_of_file = run.feature_row_of_image[run.results.image_of_file]
    files = np.flatnonzero(passes & (row_of_file >= 0))
    if query.top is None and not query.like:
        is_match = text_matches(cosines, vectors, models)
        files = files[is_match[row_of_file[files]]]
    most_alike_first = files[np.argsort(-cosines[row_of_file[files]], kind="stable")]
    if query.top is None and query.like:
        return most_alike_first[:_MOST_LIKE_AN_IMAGE]
    return most_alike_first[: query.top]


def text_matches(cosines: np.ndarray, vectors: np.ndarray, models: CpuModels) -> np.ndarray:
    """Returns [images]: whether each seems to show what a text describes.

    An image's *lead* is how far its logit for the text lies above the project's usual logit for neutral texts. A match
    needs a clear lead, so that nothing is found if nothing fits. It also needs over half of the best image's lead, so
    that lions are left out where there are cats.

    Args:
        cosines: [images] of each image's vector with the text's.
        vectors: [images, dimensions] the images' vectors, of length one, in no meaningful order.
        models: Has the encoder that made them.
    """
    sample = vectors[:_IMAGES_FOR_USUAL_LOGIT]
    neutral_cosine = (sample @ models.encode_texts(_NEUTRAL_TEXTS).T).mean()
    leads = models.logit_scale * (cosines - neutral_cosine)
    return leads >= max(_MIN_LEAD, _MIN_SHARE_OF_BEST_LEAD * leads.max())
