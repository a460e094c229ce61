"""The report as the app shows it: with links to the app's tabs in place of its own review and of advice on commands.

It is made from the stored page, which an earlier release may have written.
"""

import re

from curation_pipeline.evaluation.report.next_steps import HOW_TO_EXPORT, HOW_TO_LABEL, HOW_TO_REVIEW, WHICH_TO_LABEL

# The user's own text is escaped in the page, so it cannot be taken for one of these tags.
_REVIEW_SECTION = re.compile(r'<section id="review">.*?</section>', re.DOTALL)
_LINKS_ABOVE_CONCLUSIONS = re.compile(r'(<nav\b.*?</nav>)\s*(<div id="conclusions">.*?\n</div>)', re.DOTALL)
_ADVICE_TO_ADD_FEEDBACK = re.compile(r" Add a &#39;feedback&#39; entry[^<]*")  # the next step says how to label

_REVIEW_TAB = '<a href="./#review">the Review tab</a>'
_LABEL_TAB = '<a href="./#label">the Label tab</a>'
_BROWSE_TAB = '<a href="./#browse">the Browse tab</a>'
_NO_ICON = '<link rel="icon" href="data:,">'  # or the browser asks the server for one, against the page's policy
_LINK_TO_APP = '<p><a href="./">← Back to the app</a></p>'
_REVIEW_SECTION_IN_APP = (
    f'<section id="review"><h2>Labels that look wrong</h2><p>Keep, fix or drop them in {_REVIEW_TAB}, where each '
    "decision is saved at once.</p></section>"
)
_ADVICE_IN_APP = {
    HOW_TO_REVIEW: f"in {_REVIEW_TAB}",
    WHICH_TO_LABEL: f"starting with those that {_LABEL_TAB} asks about",
    HOW_TO_LABEL: "The model learns from your answers.",
    HOW_TO_EXPORT: f"choose the best images and export them in {_BROWSE_TAB}.",
    " and list the file under 'feedback' in the project file": " to train a model",  # as earlier releases put it
}


def report_for_app(stored_page: str) -> str:
    """Returns the stored report's HTML, changed to be served beside the app's page. It needs no script."""
    page = _REVIEW_SECTION.sub(_REVIEW_SECTION_IN_APP, stored_page, count=1)
    page = _LINKS_ABOVE_CONCLUSIONS.sub(r"\2\n\1", page, count=1)  # where earlier releases have them
    page = _ADVICE_TO_ADD_FEEDBACK.sub("", page)
    for advice, advice_in_app in _ADVICE_IN_APP.items():
        page = page.replace(advice.replace("'", "&#39;"), advice_in_app)  # as the template escapes a quote
    page = page.replace("<title>", f"{_NO_ICON}<title>", 1)
    return page.replace("<h1>", f"{_LINK_TO_APP}<h1>", 1)
