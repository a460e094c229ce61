"""Finds what in the data deserves attention: what to review, what to train on, what to label next, and what to keep.

losses/         the loss of each training judgement, by a held-out head or by the user's own function
review/         labels that look wrong, unreliable raters, and the consensus of the answers
strategies/     ways of choosing the hard subset: the judgements that are most worth training on
hard_subset     the table of that subset
arms            heads trained on the subset and on other parts of the data, to compare them
label_next/     the images or pairs that are most worth labelling next
image_issues/   blurry, blank and other bad images, and copies of one picture
curation/       each image's score, and which images are kept
suggestions     a head's outputs as the text of labels
gram            a matrix product that selection and label_next share
"""
