"""Human feedback: from the user's label files to the `judgements` table, and statistics about it.

A *judgement* is one answer, such as a rating or a vote. Its *kind* is its type (rating, pair, ...), and its *aspect* is
what was judged (quality, prompt fit, ...). An *entry* is one item of `feedback` in the project file. A *role* is a
value that a kind needs, such as `image` or `rating`, and a *format* says which column of a file has which role.

The way from a file to the table, which `reading.read_feedback` follows:

    1. inputs      finds each entry's files, and opens its format
    2. readers/    turn a CSV, JSON, Parquet or xlsx file into a table of records
    3. parsing/    reads each record's roles (with formats/) and its label (with kinds/)
    4. matching/   finds each record's images (with names/), and gives it an id and a split (with splits/)
    5. versions    keeps the copies and crops of one picture in one split
    6. decisions/  applies a reviewer's keep, fix or drop
    7. app_answers puts the answers from the app into the training split
    8. raters/     sets aside the raters who are excluded
    9. secrets     removes passwords from URLs
   10. summary     counts what was read, and writes notes for the user

For those who use the table:

    judgements     its columns and statuses
    stored         the stored table, as later assets read it
    as_written     the same, with the reviewer's changes undone
    entries        the entry behind a judgement, and what it says about training
    prompts        the prompts under which each image is scored
    answers_read   the answers from the app that the stored scores know
    words          the user's words for what they like and dislike
    rating_scales  which sets of ratings are on one scale
    rating_steps   whether ratings are whole stars or the like

Beside the way: `preflight` looks for mistakes before any image is read, and `taken_back` counts the answers that were
withdrawn in the app. `picks` reads the images that were picked or rejected there by hand. `cells`, `texts`, `arrays`
and `memo` are helpers for all of the above.
"""
