"""The reward model as the app has it between runs of the pipeline, so that the grid follows each answer at once.

It is fitted by the pipeline's own code, and so is the checkpoint that a run would train.

    answer_table   the answers as the pipeline's judgements, with their splits
    live_fit       the head that those teach, and its outputs for every image
    estimate       moves a stored score by new answers, where only a run can train the head
    shown          which of those the grid shows
"""
