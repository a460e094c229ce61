"""The folder of answers: all that raters have entered in the app, and the history by which it can be undone.

An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. There is
a JSON Lines file for each aspect and way, such as `reward.stars.jsonl`.

lines       one answer, and one file of them
folder      reads the files, and locks them
change      the draft of a change to several files, which is stored as one step of the history
history     those steps on disk
decisions   makes review decisions follow their answers
marking     gives answers, sets flags, and takes answers back
names       the aspects, classes and raters that there are, and what has become of former ones
renaming    renames, merges and deletes those
fixed_names those that the user's own files depend on
respelling  merges those that differ only in case
undoing     undoes a step
wording     puts answers into words
answer_list lists answers for the Answers tab
"""

from curation_pipeline.app.answers.folder import AnswerFolder
from curation_pipeline.app.answers.lines import Answer, parse_answer, timestamp_now

__all__ = ["Answer", "AnswerFolder", "parse_answer", "timestamp_now"]
