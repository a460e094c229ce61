"""Measuring a reward model, and saying in plain words how good it is.

tables          makes the tables `evaluation` and `learning_curve`, from the modules below
evaluator       measures a checkpoint, and the heads that it is compared with, on held-out judgements
held_out        chooses those judgements, leaving out any whose images were trained on
ceilings        how high a figure could go, given how much the raters disagree
pairs           the share of pairs of images that a model puts in the labels' order
evidence        how strongly labels depend on the images at all, which tells a lead from luck
slices          breaks figures down by a column of the feedback
retrieval       how well the encoder alone matches images with prompts
learning_curve  how the figure grows with the number of labels
skill           whether a new head is better than chance, for promotion
headlines       picks from the table `evaluation` the figure to lead with
sentences       puts those figures into sentences
selection_sentences  what the final selection holds, and what was left out of it
caveats         what to tell someone who is about to use a score
shortcut/       whether the labels can be guessed without the picture, as from the file name
verdict/        the grade (good, fair, weak...) and its explanation
audit/          whether simple changes to an image, such as noise, raise its score
report/         the HTML report, and the previews in Dagster's UI
"""
