"""Chooses the images or pairs that are most worth labelling next (active learning).

table                builds the table `label_next`, from new questions and from those that need another answer
chooser              ranks the new questions by what their answers would teach a linear head
candidates           draws the pairs to choose from
herding              picks images that stand for the whole pool
variance_reduction   picks the questions whose answers would tell most about the others
"""
