"""`curation compare`: scorers against held-out feedback, and generators against each other.

A *scorer* gives images scores: a checkpoint, or a table of another tool's scores. A *generator* is whatever made some
images, such as one text-to-image model.

    command        chooses the comparison from the arguments; start here
    arguments      what each argument stands for
    project_data   what the project has stored
    scorers        the interface of a scorer, and checkpoints as scorers
    score_files    tables of scores as scorers
    held_out       tests scorers on the project's feedback
    origins        finds which generator made each image
    generators     ranks generators by their images' scores
    effects        the statistics of that ranking
    standings      the result, as text and as rows of a CSV file
"""
