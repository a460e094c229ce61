"""Label Studio, the labelling tool: reading its JSON exports, and making tasks for it.

Label Studio's own words are used here. A *task* is one thing to label, and its `data` has named *fields*, such as an
image's URL. An *annotation* is one person's work on one task. A *control* is an input on the labelling page, such as
a `Rating` or a `Pairwise`, and the *labelling configuration* is the XML that lays out that page.

Reading an export:
    format        `format: label_studio` itself
    annotations   an export's JSON as annotations and answers
    controls      which controls an export has, and which of them a feedback entry reads
    images        which of a task's images an answer is about
    brush         the run-length code of brush strokes

Going there and back:
    tasks         the tasks and configurations that `curation export --format label_studio` writes
    review        the answers to review tasks, as decisions to keep, fix or drop a label

The URLs that Label Studio gives to files are matched with all other URLs, in `feedback.names`.
"""
