"""The app's quick model of a rater's taste, small enough to be fitted again after every answer.

It guides the labelling, and is not the checkpoint, which a run of the pipeline trains. A *feature row* here is a
position in `ImageFeatures`: one distinct, embedded image.

    features    a few hundred numbers for each image, in memory
    head        Bayesian linear regression from those to the answers
    curve       the learning curve, and whether more answers still help
    questions   which images to ask about next
"""
