"""The names of stored files, for the code that writes them, the code that reads them, and the code that cleans."""

# In a checkpoint folder. Format 2 has no novelty, audit or record of what was seen. In format 1, an aspect of masks
# alone also had a head that guessed the marked share.
CHECKPOINT_FORMAT = 4
MANIFEST, WEIGHTS, MODEL_CARD = "reward.json", "heads.safetensors", "README.md"
TUNED_WEIGHTS, ENCODER_FOLDER, SEEN_FILE = "tuned.safetensors", "encoder", "seen.safetensors"

# In other outputs.
TABLE_FILE = "table.parquet"
ENCODER_FILE, REPORT_FILE, SUBSET_SETTINGS = "encoder.json", "report.html", "settings.json"
FITS_FILE, REFERENCES_FILE = "fits.safetensors", "references.safetensors"

# In the work folder: memos, which only save work.
JOBS_FOLDER, ENCODER_COPIES, FEATURES_FOLDER = "finetune", "encoders", "features"
SCAN_FILE, SCORED = "raw_images/scan.parquet", "sample_losses/scored"
VERSION_SEARCH, TRAINED_VERSION_SEARCH = "image_issues/versions", "evaluation/versions"
EARLY_WORK_FILE = "head_start.json"  # in an asset's folder
MASK_LIST, PARSED_FEEDBACK = "judgements/attachments.json", "judgements/parsed"

# In a job's folder.
JOB_FILE, JOB_STATE, JOB_IMAGE_INDEX, JOB_IMAGES = "job.json", "state.safetensors", "images.parquet", "images.bin"
START, BEST, LAST = "start", "best", "last"
JOB_FILES = (
    JOB_FILE,
    JOB_STATE,
    JOB_IMAGE_INDEX,
    JOB_IMAGES,
    f"{START}/{MANIFEST}",
    f"{START}/{WEIGHTS}",
    f"{BEST}/{TUNED_WEIGHTS}",
    f"{LAST}/{TUNED_WEIGHTS}",
)

TUNED_USE = "tuned-"  # starts the name of each cache record for the vectors of an encoder other than the project's
