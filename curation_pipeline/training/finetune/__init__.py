"""Fine-tuning the encoder's last blocks together with the heads, in one process or many.

Each process of a data-parallel run is a *rank*. The first rank is the one that runs the pipeline's step.

    launch        prepares a job's folder, and starts the ranks
    job           one rank's view of that folder, and turning the result into checkpoints
    trainer       the training loop
    model         the encoder and its heads as one module
    unfreezing    chooses which of the encoder's weights are trained
    image_stream  reads and decodes the images in training order
    ranks         starts the other ranks, and sums over them
    state         what a killed run needs in order to go on
    monitor       the log and TensorBoard
"""
