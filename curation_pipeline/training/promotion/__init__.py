"""Promotion: whether a newly trained checkpoint, the *candidate*, replaces the one in use or is held back.

promoter         runs the steps below, and records the result in the project's history
checkpoint_pair  measures the two checkpoints against each other on today's labels
label_counts     finds out whether labels have gone missing, or were taken back
new_labels       measures what new labels have done to the model, where there are no validation rows
decision         decides. It writes no text
sentences        puts a decision into words. It decides nothing
"""
