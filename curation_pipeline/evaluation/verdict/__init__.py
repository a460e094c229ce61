"""The verdict: a grade for the model, with an explanation for someone who knows no statistics.

from_table       works it out from the table `evaluation`. Nothing else does
of_learner       measures a head that no run has stored, for the app, and hands its figures to from_table
grades           the grades, and the figures that earn them
beyond_shortcut  the part on whether the model knows more than a fact such as the generator
phrases          wording that those modules share
stored           keeps it with a checkpoint, for every command and page that shows it
"""
