"""The tables that assets write: their names, their columns, and what the columns mean.

An *asset* is a step of the pipeline. A *judgement* is one answer by one rater. Its *source* is the feedback file that
it came from, its *aspect* is what is judged (such as quality), and its *kind* is the sort of answer (such as rating or
pair). A *head* is the small model that turns an image's embedding into a score.
"""

import pyarrow as pa

# The names of the tables that are stored beside an asset's main one.
CONTAINER_ROWS_TABLE = "rows"  # of `raw_images`: the rows of tar, Parquet and similar files, with their images
DETAILS_TABLE = "details"  # of `judgements`: each row's other columns, paths and mask
STANDINGS_TABLE = "standings"  # of `judgements`: how each rater compared with the others
VERSIONS_TABLE = "versions"  # of `judgements`: which images are copies, crops or the like of one picture
DEPARTED_TABLE = "departed"  # of `judgements`: the former rows of `raw_images` for answered images that are gone
RATERS_TABLE = "raters"  # of `review_queue`
NEAR_DUPLICATES_TABLE = "near_duplicates"  # of `review_queue`
CONSENSUS_TABLE = "consensus"  # of `review_queue`
OPEN_QUESTIONS_TABLE = "open_questions"  # of `review_queue`
TRAINING_TABLE = "training"  # of `reward_checkpoint`
LEARNING_CURVE_TABLE = "learning_curve"  # of `evaluation`

# What an aspect's score can mean.
SCORE_MEANS_WORTH = "worth"  # how good the image is
SCORE_MEANS_CONFIDENCE = "confidence"  # how sure its class is
SCORE_MEANS_MARKED_SHARE = "marked share"  # how much of it a mask would mark

_TEXT = pa.string()
_TEXTS = pa.list_(pa.string())
_NUMBER = pa.float64()
_INTEGER = pa.int64()
_FLAG = pa.bool_()

# The first columns of every table that has a row for each judgement.
JUDGEMENT_COLUMNS = {
    "sample_id": _TEXT,
    "source": _TEXT,
    "row": _INTEGER,
    "kind": _TEXT,
    "aspect": _TEXT,
    "image_ids": _TEXTS,
    "label": _TEXT,
}

# How hard each judgement is for a model that was not trained on it.
SAMPLE_LOSSES_SCHEMA = pa.schema(
    JUDGEMENT_COLUMNS
    | {
        "loss": _NUMBER,
        "prediction": _TEXT,
        "fold": _INTEGER,
    }
)

# How likely each judgement's label is to be wrong.
REVIEW_QUEUE_SCHEMA = pa.schema(
    JUDGEMENT_COLUMNS
    | {
        "suspicion": _NUMBER,
        "flagged": _FLAG,
        "verdict": _TEXT,
        "suggested_label": _TEXT,
        "issues": _TEXTS,
    }
)

# The judgements that were selected for training, and why.
HARD_SUBSET_SCHEMA = pa.schema(
    JUDGEMENT_COLUMNS
    | {
        "loss": _NUMBER,
        "reason": _TEXT,
    }
)

# How reliable each rater is.
RATERS_SCHEMA = pa.schema(
    {
        "rater": _TEXT,
        "source": _TEXT,
        "aspect": _TEXT,
        "judgements": _INTEGER,
        "mistake_share": _NUMBER,
        "unreliable": _FLAG,
        "kind": _TEXT,
        "compared": _INTEGER,
        "agreement": _NUMBER,
        "bias": _NUMBER,
        "left_share": _NUMBER,
        "judged_against": _TEXT,
        "excluded": _FLAG,
    }
)

# What the raters together think of each image.
CONSENSUS_SCHEMA = pa.schema(
    {
        "image_id": _TEXT,
        "path": _TEXT,
        "prompt": _TEXT,
        "aspect": _TEXT,
        "n": _INTEGER,
        "mean": _NUMBER,
        "consensus": _NUMBER,
        "low": _NUMBER,
        "high": _NUMBER,
        "predicted": _NUMBER,
        "lowest_rating": _NUMBER,
        "highest_rating": _NUMBER,
        "scaled_mean": _NUMBER,
    }
)

# The questions on which another answer would help.
OPEN_QUESTIONS_SCHEMA = pa.schema(
    {
        "kind": _TEXT,
        "aspect": _TEXT,
        "image_ids": _TEXTS,
        "paths": _TEXTS,
        "prompt": _TEXT,
        "answers": _INTEGER,
    }
)

# The picture that each image is a version (a copy, a crop or the like) of, named by the id of one of its images.
VERSIONS_SCHEMA = pa.schema(
    {
        "image_id": _TEXT,
        "picture": _TEXT,
    }
)

# The versions of one picture among the judged images, and whether they lie in several splits.
NEAR_DUPLICATES_SCHEMA = pa.schema(
    {
        "image_id": _TEXT,
        "cluster": _INTEGER,
        "splits": _TEXTS,
        "leaked": _FLAG,
    }
)

# Each head's loss as it was trained.
TRAINING_SCHEMA = pa.schema(
    {
        "head": _TEXT,
        "step": _INTEGER,
        "loss": _NUMBER,
        "held_out_loss": _NUMBER,
    }
)

# A row for each *figure*: one metric of one *arm* (the checkpoint, chance or a rival head) on one part of the feedback.
EVALUATION_SCHEMA = pa.schema(
    {
        "arm": _TEXT,
        "split": _TEXT,
        "aspect": _TEXT,
        "kind": _TEXT,
        "metric": _TEXT,
        "value": _NUMBER,
        "low": _NUMBER,
        "high": _NUMBER,
        "n": _INTEGER,
        "source": _TEXT,
        "by": _TEXT,
        "slice": _TEXT,
        "leaked": _INTEGER,
        "protocol": _TEXT,
        "images": _INTEGER,
        "groups": _INTEGER,
        "fact": _TEXT,
    }
)

# The figures of heads that were trained on growing shares of the judgements.
LEARNING_CURVE_SCHEMA = pa.schema(
    {
        "aspect": _TEXT,
        "source": _TEXT,
        "kind": _TEXT,
        "split": _TEXT,
        "metric": _TEXT,
        "share": _NUMBER,
        "judgements": _INTEGER,
        "images": _INTEGER,
        "value": _NUMBER,
        "low": _NUMBER,
        "high": _NUMBER,
        "gain": _NUMBER,
        "gain_low": _NUMBER,
        "gain_high": _NUMBER,
    }
)

# A score for each image, prompt and aspect. The curated images are some of these rows.
IMAGE_SCORES_SCHEMA = pa.schema(
    {
        "image_id": _TEXT,
        "path": _TEXT,
        "prompt": _TEXT,
        "aspect": _TEXT,
        "score": _NUMBER,
        "percentile": _NUMBER,
        "class": _TEXT,
        "source": _TEXT,
        "novelty": _NUMBER,
    }
)
CURATED_IMAGES_SCHEMA = IMAGE_SCORES_SCHEMA

# The questions to ask next, the most useful first.
LABEL_NEXT_SCHEMA = pa.schema(
    {
        "rank": _INTEGER,
        "kind": _TEXT,
        "aspect": _TEXT,
        "image_ids": _TEXTS,
        "paths": _TEXTS,
        "prompt": _TEXT,
        "gain": _NUMBER,
        "answers": _INTEGER,
    }
)

# What is wrong with each image, and the measurements behind that.
IMAGE_ISSUES_SCHEMA = pa.schema(
    {
        "image_id": _TEXT,
        "path": _TEXT,
        "source": _TEXT,
        "issues": _TEXTS,
        "cluster": _INTEGER,
        "contrast": _NUMBER,
        "highlights": _NUMBER,
        "shadows": _NUMBER,
        "clipped": _NUMBER,
        "sharpness": _NUMBER,
        "side": _NUMBER,
        "elongation": _NUMBER,
        "isolation": _NUMBER,
    }
)

# Shown beside each column in Dagster's UI.
COLUMN_MEANINGS = {
    "image_id": "SHA-256 of the file's bytes",
    "sample_id": "Stays the same when rows are sorted or a label is corrected",
    "source": "The feedback file or image source, as the project file names it",
    "row": "The record's position in its source, from 0",
    "path": "Relative to the image's source",
    "status": "Only `ok` rows are used; `reason` explains the others",
    "target": "The label as a number for each image",
    "loss": "Higher is harder",
    "prediction": "The label that the scoring model would give",
    "suspicion": "The estimated probability that the label is wrong",
    "verdict": "likely_wrong, ambiguous, hard or ok",
    "issues": "What is wrong or odd about it; empty if nothing was found",
    "cluster": "The versions of one picture share this number: copies, crops, recolourings and frames of a burst",
    "contrast": "From 0 to 1: the widest range of a colour channel. Low is blank",
    "highlights": "From 0 to 1: the level of the brightest 1%. Low is dark",
    "shadows": "From 0 to 1: the level of the darkest 1%. High is bright",
    "clipped": "The share of burnt-out pixels; 0 on a white backdrop. High is bright",
    "sharpness": "How much a blur flattens the steepest edges. Near 1 is blurry",
    "side": "In pixels, of a square of the same area",
    "elongation": "The longer side over the shorter",
    "isolation": "How far it is from its nearest images, in standard deviations above the usual",
    "arm": "`checkpoint` is the model in use; `chance` and `ceiling` bound it; the others are for comparison",
    "fact": "What clearly predicts the labels without the picture, if anything does",
    "images": "How many distinct images lie behind the figure",
    "groups": "How many independent units were resampled: prompts or groups, or else images",
    "answers": "How many answers the question has already",
    "low": "The lower end of a 95% interval",
    "high": "The upper end of that interval",
    "leaked": "Rows left out because their image, or a version of it, was trained on",
    "score": "Higher is better; on the rating scale where there is one",
    "percentile": "From 0 to 100, among this table's rows of the same aspect",
    "novelty": "From 0 to 100: how unlike the training images, as a percentile of held-out ones",
    "gain": "The share of the model's remaining uncertainty that this label would remove",
}


def with_loss_field(table: pa.Table, name: str) -> pa.Table:
    """Returns the table with a copy of its column `loss` under the user's name for it, unless that name is taken."""
    return table if name in table.column_names else table.append_column(name, table["loss"])
