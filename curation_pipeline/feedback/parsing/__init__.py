"""Parses feedback files into records with labels. Their images are only names so far: `matching` finds them.

files           goes through a project's files, and reuses what is unchanged since the last run
origins         where the records of an entry come from: files, or the images themselves
records         parses the records of one file
roles           asks a kind of feedback about all of a file's records, with few Python calls
where           the setting `where`, which filters records
rater_columns   the setting `rater_columns`, for a file with a column for each rater
class_names     names for the classes that a data set stores as numbers
repeats         answers that were saved more than once
"""
