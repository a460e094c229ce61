"""The routes for the labels that a run has flagged as likely mistakes."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.requests.review import NewDecision, ReviewRequest
from curation_pipeline.app.review import decide, labels_to_review, review_version
from curation_pipeline.app.snapshots import AspectSnapshot


class ReviewRoutes(RouteGroup):
    """Lists the flagged labels, and saves decisions about them."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the version of the flagged labels and their decisions, and whether there is a report."""
        outputs = snapshot.results.outputs
        return {"review_version": review_version(snapshot.results), "has_report": "report" in outputs}

    def review(self, request: ReviewRequest) -> Json:
        """Returns the labels that the last run flagged, in every aspect, and the decisions that have been made."""
        return labels_to_review(self._workspace.results, self._workspace.answers, request.on_show)

    def decide(self, request: NewDecision) -> Json:
        """Saves a decision about a flagged label, and returns the time at which it was saved."""
        saved_at = decide(self._workspace.results, self._workspace.answers, request)
        self._workspace.refit_soon()
        return {"saved": saved_at}
