"""`curation ui`: the local web app. It writes answers and decisions as files, and leaves the pipeline to Dagster.

An *aspect* is what is being judged, such as quality. A *way* is how: by stars, likes, pairs, choices or classes.

Serving
    launch, browser            opening the project, starting the server, and opening the page
    routes, guard              the web application, and who is let in
    api/, requests/, refusals  what the page can ask, in what form, and how an error is put to the user
    pictures, picture_routes   the images as they are sent
    report_routes, static/     the last run's report; the page, in plain JavaScript
What the app knows
    workspace                  the open project, kept current by three threads; start here
    folder                     the image files that are there now
    results, run_snapshot      the pipeline's outputs; those and the images' features, at one moment
    snapshots, refitting       all that is known of one aspect at one moment; keeping that current
    answers/                   the folder of answers, and its history for undo
    reviewed_answers           the answers that count, once review decisions are applied
    columns, answer_columns    the outputs and the answers, as columns to sort and filter by
    read_only                  what cannot be done in a project that may not be written to
The model
    features, feature_loading  every image as a few hundred numbers in memory; reading those from the cache
    scoring/                   the model between runs, trained by the pipeline's own code after every answer
    shown_verdict              how good it is, in words
    learning_curve             whether more answers help
    model_notice               whether a newer model is held back, or the one in use is pinned
    models                     the encoder and the checkpoint, on the CPU
Runs
    runs, automatic_runs       starting the pipeline; when to do so unasked
    project_code               the project's code that a run would execute
What the page does
    grid, search               sorting and filtering; searching by name, by text or by an image
    grid_orders                orders of the grid that hold still
    image_details              one image's large view
    selection/                 the best so many pictures, stacks and picks, and their export
    question_pool              which images a rater may be asked about
    next_question              which of those to ask about next
    active_learning            which would teach the model most, or may be the best
    review                     the flagged labels, and the decisions about them
"""
