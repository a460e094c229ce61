"""Finds labels that look wrong and raters who are unreliable, and estimates the consensus of the answers.

The tables:

table              builds `review_queue`, with all the tables that lie beside it
rater_table        the table `raters`
consensus_tables   the tables `consensus` and `open_questions`
near_duplicates    the table `near_duplicates`
source_notes       facts and warnings about whole sources, for the report

How likely each label is to be wrong:

label_checker      gathers what is stored about a task's raters and decisions
suspicion          improves the held-out predictions in rounds, and judges the labels by them
label_judge        judges the labels by one set of predictions
mistake_shares     fits the share of mistakes among labels that are not ratings
other_raters, image_effects, kernel_ridge      what other judgements add to a head's prediction

The rest:

consistency        labels that contradict each other
directions         sources that run opposite ways
consensus          each image's score from all its answers
open_questions     questions that need another answer
"""
