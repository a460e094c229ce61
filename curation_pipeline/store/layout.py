"""The names of a checkpoint's files and a fine-tuning job's, for the code that writes them and the code that cleans."""

# In a checkpoint folder.
MANIFEST, WEIGHTS, MODEL_CARD = "reward.json", "heads.safetensors", "README.md"
TUNED_WEIGHTS, ENCODER_FOLDER = "tuned.safetensors", "encoder"

# In the work folder.
JOBS_FOLDER, ENCODER_COPIES = "finetune", "encoders"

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

TUNED_USE = "tuned-"  # starts the name of each cache record for a fine-tuned encoder's vectors
