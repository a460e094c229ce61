"""Training a candidate checkpoint, and deciding whether it takes the place of the one in use.

candidate         trains the heads, measures the result, and gathers the checkpoint's files
finetune/         trains the encoder too, where the project asks for that
novelty           fits the measure of how unlike the training images an image is
model_card        writes the checkpoint's README
encoder_files     bundles a local encoder with the checkpoint
promotion/        decides whether the candidate is used or held back
given_checkpoint  takes another project's checkpoint in place of training one
"""
