"""The HTML report, and the previews of each asset in Dagster's UI.

contents        gathers all that the report holds
conclusions     its sentences, under their headings, the first of which `headings` names
next_steps      what the user should do, the most pressing first
galleries       its cards of images
review_items    flagged labels, as the review in the report and in the app shows them
present_images  leaves out the labels whose pictures have been deleted
plots           draws its plots
asset_plots     which of those show each asset, and remembering them
drawing         thumbnails under masks, on contact sheets and as data URIs
page            the parts of the page, and rendering them with `templates/`. The app shares some of those
in_app          the stored page as the app serves it, leading to its tabs
previews        contact sheets and plots for Dagster's UI
"""
