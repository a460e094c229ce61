"""The routes that say how good the model is, and put a newer one in use."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.learning_curve import learning_curve
from curation_pipeline.app.model_notice import model_notice
from curation_pipeline.app.requests.accuracy import CurveRequest, VerdictRequest
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.shown_verdict import shown_verdict
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.store import pinning
from curation_pipeline.core.store.workdir import WorkFolder


class AccuracyRoutes(RouteGroup):
    """Tells where the score comes from, and how far it can be trusted.

    The verdict and the curve take a cross-validation. They have routes of their own, so that nothing else waits for it.
    """

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns what the score comes from, and a notice if the model in use is not the newest or is pinned.

        `scored_by` is for programs that drive the app, which learn from it when the fit has caught up with the answers.
        """
        checkpoint = snapshot.results.outputs.get("reward_checkpoint")
        notice = model_notice(checkpoint, can_change=not self._workspace.runs.obstacle)
        return {
            "scored_by": snapshot.score_origin,
            "model_notice": notice._asdict() if notice else None,
        }

    def verdict(self, request: VerdictRequest) -> Json:
        """Returns how good the model is: its `grade`, a `summary` of one sentence, and the `details`."""
        return shown_verdict(self._workspace.aspect_snapshot(request.aspect), request.way)._asdict()

    def curve(self, request: CurveRequest) -> Json:
        """Returns the learning curve of the app's answers, or an empty object while they are too few."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        head = snapshot.class_head if request.way == "classes" else snapshot.score_head
        fit = snapshot.classes if request.way == "classes" else snapshot.score
        curve = learning_curve(fit.learner) if fit else None
        if curve is None or head is None:
            return {}
        if head.has_label_files or not head.follows_answers:
            curve = curve._replace(caption=f"{curve.caption} This curve is of a model on your answers here alone.")
        return curve._asdict()

    def use_newest(self, request: AspectRequest) -> Json:
        """Puts the newest checkpoint in use, once any run has ended, and starts a run to score the images with it."""
        pinning.use_newest(WorkFolder(self._workspace.config.work_path))
        self._workspace.runs.start()
        return {}
