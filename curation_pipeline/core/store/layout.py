"""The names of stored files, shared by the code that writes, reads and cleans them.

An *asset* is a step of the pipeline. A checkpoint is a trained reward model, whose *heads* turn embeddings into scores.
"""

# In a checkpoint's folder. Format 2 has no novelty, audit or record of its training set. In format 1, an aspect of
# masks alone also had a head that guessed the marked share.
CHECKPOINT_FORMAT = 4
MANIFEST_FILE = "reward.json"  # describes the encoder, the heads, and what they were trained on
HEAD_WEIGHTS_FILE = "heads.safetensors"
MODEL_CARD_FILE = "README.md"
TUNED_WEIGHTS_FILE = "tuned.safetensors"  # those of the encoder's weights that fine-tuning has changed
ENCODER_FOLDER = "encoder"  # a copy of an encoder that came from a local folder
SEEN_FILE = "seen.safetensors"  # hashes of what it was trained on, so that evaluation can leave that out

# In the folder of any other asset's output.
TABLE_FILE = "table.parquet"
ENCODER_FILE = "encoder.json"  # which encoder made the embeddings
REPORT_FILE = "report.html"
SUBSET_SETTINGS_FILE = "settings.json"  # the `select` settings that the hard subset was chosen with
FITS_FILE = "fits.safetensors"  # the heads that the asset fitted, for later assets to reuse
REFERENCES_FILE = "references.safetensors"  # the outputs of `losses.checkpoint`, for selection to go by

# In an asset's own folder, beside its outputs.
EARLY_WORK_FILE = "head_start.json"  # the images that an earlier step of this run has already processed for it
PLOTS_FOLDER = "plots"  # those of its latest output, so that they are drawn once
OPENED_FILE = "opened.json"  # the files that the user's code read
OPENED_FORMAT = 1

RUN_LOG_FILE = "run.log"  # in the work folder itself: all that was printed during the last `curation run`

# Relative to the work folder. These only save work, and are made again if they are lost.
JOBS_FOLDER = "finetune"  # a folder for each fine-tuning job
ENCODER_COPIES_FOLDER = "encoders"  # one copy of each local encoder, to which checkpoints link
FEATURES_FOLDER = "features"  # the projected features of large training sets
SCAN_FILE = "raw_images/scan.parquet"  # what is known of each image file, with its size and time then
CACHED_LOSSES_FOLDER = "sample_losses/scored"  # the losses from the user's own function
VERSION_SEARCH_FOLDER = "image_issues/versions"  # the search for copies, crops and other versions of one picture
TRAINED_VERSION_SEARCH_FOLDER = "evaluation/versions"  # the same, for versions of a checkpoint's training images
OUTLIER_SEARCH_FOLDER = "image_issues/outliers"  # how far each image is from its nearest others
MASK_LIST_FILE = "judgements/attachments.json"  # the mask files that the feedback names, so that they can be watched
PARSED_FEEDBACK_FOLDER = "judgements/parsed"

# In a fine-tuning job's folder.
JOB_FILE = "job.json"  # its settings
JOB_STATE_FILE = "state.safetensors"  # all that it needs to resume
JOB_IMAGE_INDEX_FILE = "images.parquet"  # where each training image is
JOB_IMAGES_FILE = "images.bin"  # the images that are not files of their own, end to end
START_FOLDER = "start"  # the checkpoint that it starts from
BEST_FOLDER = "best"  # the weights that did best on validation
LAST_FOLDER = "last"  # the weights after the last step
JOB_FILES = (
    JOB_FILE,
    JOB_STATE_FILE,
    JOB_IMAGE_INDEX_FILE,
    JOB_IMAGES_FILE,
    f"{START_FOLDER}/{MANIFEST_FILE}",
    f"{START_FOLDER}/{HEAD_WEIGHTS_FILE}",
    f"{BEST_FOLDER}/{TUNED_WEIGHTS_FILE}",
    f"{LAST_FOLDER}/{TUNED_WEIGHTS_FILE}",
)

# The cache records which vectors a project needs. This starts the names of the records for an encoder other than the
# project's own, such as a fine-tuned one.
TUNED_USE_PREFIX = "tuned-"
