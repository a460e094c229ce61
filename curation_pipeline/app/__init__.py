"""`curation ui`: the local web app. It writes answers and decisions as files, and leaves the pipeline to Dagster.

An *aspect* is what is being judged, such as quality. A *way* is how: by stars, likes, pairs, choices or classes.

Serving
    launch, browser        opening the project, starting the server, and opening the page
    routes, guard          the web application, and who is let in
    api, requests          what the page can ask, and in what form
    pictures, static/      the images as they are sent; the page, in plain JavaScript
What the app knows
    workspace              the open project, kept current by two threads; start here
    snapshots              all that is known of a run, and of an aspect, at one moment
    results, columns       the pipeline's outputs, and those as columns to sort and filter by
    answers                the files of answers
    fitting, taste/        the app's own quick model, fitted after every answer
    models                 the encoder and the checkpoint, on the CPU
    runs, project_code     starting the pipeline, and the project's code that it would run
    read_only              what cannot be done in a project that may not be written to
What the page does
    grid, image_details    searching, sorting and filtering; one image's large view
    cut, cut_scores        cutting the grid at a score, and exporting one side
    next_question          what to ask a rater
    review                 the flagged labels, and the decisions about them
"""
