"""Settings for a short run of fine-tuning."""

# The assets before the checkpoint are not what these tests are about.
QUICK_MINING = {"losses": {"folds": 2}, "select": {"strategy": "top_loss"}}


def tuning(**finetune):
    """Returns the section `train`, with these keys of `train.finetune` changed."""
    defaults = {"steps": 6, "image_blocks": 1, "batch_size": 6, "learning_rate": 1e-3, "evaluate_every": 3}
    return {"mode": "finetune", "data": "all", "finetune": defaults | finetune}
