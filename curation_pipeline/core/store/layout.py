"""The names of stored files, for the code that writes them, the code that reads them, and the code that cleans."""

# In a checkpoint folder. Format 2 has no novelty, audit or record of what was seen. In format 1, an aspect of masks
# alone also had a head that guessed the marked share.
CHECKPOINT_FORMAT = 4
MANIFEST_FILE, HEAD_WEIGHTS_FILE, MODEL_CARD_FILE = "reward.json", "heads.safetensors", "README.md"
TUNED_WEIGHTS_FILE, ENCODER_FOLDER, SEEN_FILE = "tuned.safetensors", "encoder", "seen.safetensors"

# In other outputs.
TABLE_FILE = "table.parquet"
ENCODER_FILE, REPORT_FILE, SUBSET_SETTINGS_FILE = "encoder.json", "report.html", "settings.json"
FITS_FILE, REFERENCES_FILE = "fits.safetensors", "references.safetensors"

# In the work folder: memos, which only save work.
JOBS_FOLDER, ENCODER_COPIES_FOLDER, FEATURES_FOLDER = "finetune", "encoders", "features"
SCAN_FILE, CACHED_LOSSES_FOLDER = "raw_images/scan.parquet", "sample_losses/scored"
VERSION_SEARCH_FOLDER, TRAINED_VERSION_SEARCH_FOLDER = "image_issues/versions", "evaluation/versions"
EARLY_WORK_FILE = "head_start.json"  # in an asset's folder
MASK_LIST_FILE, PARSED_FEEDBACK_FOLDER = "judgements/attachments.json", "judgements/parsed"

# In a job's folder.
JOB_FILE, JOB_STATE_FILE, JOB_IMAGE_INDEX_FILE, JOB_IMAGES_FILE = (
    "job.json",
    "state.safetensors",
    "images.parquet",
    "images.bin",
)
START_FOLDER, BEST_FOLDER, LAST_FOLDER = "start", "best", "last"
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

TUNED_USE_PREFIX = (
    "tuned-"  # starts the name of each cache record for the vectors of an encoder other than the project's
)

OPENED_FILE = "opened.json"
OPENED_FORMAT = 1
