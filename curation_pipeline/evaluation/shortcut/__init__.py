"""The shortcut: the best guess at the labels from one *fact* that is not the picture, such as the folder.

If one generator's images are rated higher than another's, a model can reach a high figure just by recognising the
generator. What it knows beyond that shows among images that share the fact.

    facts          reads what is known of each image without looking at it
    label_leakage  tells such a fact from a copy of the label, which is no shortcut
    guesses        learns what each value of a fact says of the labels
    finder         picks the best fact, and measures the model beside it
    adjusted       figures for where too few pairs of images share the fact
"""
