"""The tables that assets write, and what their columns mean."""

import pyarrow as pa

# What is stored beside an asset's own table.
CONTAINER_ROWS_TABLE = "rows"  # of `raw_images`: the containers' rows, and the images that they name
DETAILS_TABLE, STANDINGS_TABLE = "details", "standings"  # of `judgements`, as the next is
VERSIONS_TABLE = "versions"
RATERS_TABLE, NEAR_DUPLICATES_TABLE = "raters", "near_duplicates"  # of `review_queue`, as the next two are
CONSENSUS_TABLE, OPEN_QUESTIONS_TABLE = "consensus", "open_questions"
TRAINING_TABLE, LEARNING_CURVE_TABLE = "training", "learning_curve"  # of `reward_checkpoint`, and of `evaluation`
# What an aspect's score means: how good an image is, how sure its class is, or how much of it is marked.
SCORE_MEANS_WORTH, SCORE_MEANS_CONFIDENCE, SCORE_MEANS_MARKED_SHARE = "worth", "confidence", "marked share"

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()
JUDGEMENT_COLUMNS = {
    "sample_id": _TEXT,
    "source": _TEXT,
    "row": _COUNT,
    "kind": _TEXT,
    "aspect": _TEXT,
    "image_ids": pa.list_(_TEXT),
    "label": _TEXT,
}
SAMPLE_LOSSES_SCHEMA = pa.schema(JUDGEMENT_COLUMNS | {"loss": _NUMBER, "prediction": _TEXT, "fold": _COUNT})
REVIEW_QUEUE_SCHEMA = pa.schema(
    JUDGEMENT_COLUMNS
    | {
        "suspicion": _NUMBER,
        "flagged": pa.bool_(),
        "verdict": _TEXT,
        "suggested_label": _TEXT,
        "issues": pa.list_(_TEXT),
    }
)
RATERS_SCHEMA = pa.schema(
    {
        "rater": _TEXT,
        "source": _TEXT,
        "aspect": _TEXT,
        "judgements": _COUNT,
        "mistake_share": _NUMBER,
        "unreliable": pa.bool_(),
        "kind": _TEXT,
        "compared": _COUNT,
        "agreement": _NUMBER,
        "bias": _NUMBER,
        "left_share": _NUMBER,
        "judged_against": _TEXT,
        "excluded": pa.bool_(),
    }
)
CONSENSUS_SCHEMA = pa.schema(
    dict.fromkeys(("image_id", "path", "prompt", "aspect"), _TEXT)
    | {"n": _COUNT}
    | dict.fromkeys(("mean", "consensus", "low", "high", "predicted", "lowest_rating", "highest_rating"), _NUMBER)
    | {"scaled_mean": _NUMBER}
)
OPEN_QUESTIONS_SCHEMA = pa.schema(
    {"kind": _TEXT, "aspect": _TEXT, "image_ids": pa.list_(_TEXT), "paths": pa.list_(_TEXT)}
    | {"prompt": _TEXT, "answers": _COUNT}
)
LEARNING_CURVE_SCHEMA = pa.schema(
    dict.fromkeys(("aspect", "source", "kind", "split", "metric"), _TEXT)
    | {"share": _NUMBER, "judgements": _COUNT, "images": _COUNT}
    | dict.fromkeys(("value", "low", "high", "gain", "gain_low", "gain_high"), _NUMBER)
)
VERSIONS_SCHEMA = pa.schema({"image_id": _TEXT, "picture": _TEXT})
NEAR_DUPLICATES_SCHEMA = pa.schema(
    {"image_id": _TEXT, "cluster": _COUNT, "splits": pa.list_(_TEXT), "leaked": pa.bool_()}
)
HARD_SUBSET_SCHEMA = pa.schema(JUDGEMENT_COLUMNS | {"loss": _NUMBER, "reason": _TEXT})
TRAINING_SCHEMA = pa.schema({"head": _TEXT, "step": _COUNT, "loss": _NUMBER, "held_out_loss": _NUMBER})
EVALUATION_SCHEMA = pa.schema(
    dict.fromkeys(("arm", "split", "aspect", "kind", "metric"), _TEXT)
    | dict.fromkeys(("value", "low", "high"), _NUMBER)
    | {"n": _COUNT, "source": _TEXT, "by": _TEXT, "slice": _TEXT, "leaked": _COUNT, "protocol": _TEXT}
    | {"images": _COUNT, "groups": _COUNT, "fact": _TEXT}
)
IMAGE_SCORES_SCHEMA = pa.schema(
    dict.fromkeys(("image_id", "path", "prompt", "aspect"), _TEXT)
    | {"score": _NUMBER, "percentile": _NUMBER, "class": _TEXT, "source": _TEXT, "novelty": _NUMBER}
)
LABEL_NEXT_SCHEMA = pa.schema(
    {
        "rank": _COUNT,
        "kind": _TEXT,
        "aspect": _TEXT,
        "image_ids": pa.list_(_TEXT),
        "paths": pa.list_(_TEXT),
        "prompt": _TEXT,
        "gain": _NUMBER,
        "answers": _COUNT,
    }
)
CURATED_IMAGES_SCHEMA = IMAGE_SCORES_SCHEMA
IMAGE_ISSUES_SCHEMA = pa.schema(
    dict.fromkeys(("image_id", "path", "source"), _TEXT)
    | {"issues": pa.list_(_TEXT), "cluster": _COUNT}
    | dict.fromkeys(("contrast", "highlights", "shadows", "clipped", "sharpness"), _NUMBER)
    | dict.fromkeys(("side", "elongation", "isolation"), _NUMBER)
)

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
    """The loss under the user's own column name too."""
    return table if name in table.column_names else table.append_column(name, table["loss"])
