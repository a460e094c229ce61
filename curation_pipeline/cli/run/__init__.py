"""The work behind `curation run`.

running    one run from start to end, with its errors and Ctrl+C
steps      which assets to run, and what each step is called
displays   showing the run: as bars, as plain lines, or as JSON
streams    sending all else that is printed to the run's log
ending     the last words: the verdict, the report's path and the next step
"""
