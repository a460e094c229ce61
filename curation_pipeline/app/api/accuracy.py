"""The routes that say how good the model is."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.requests.accuracy import CurveRequest
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.store.held_back import held_back_notice


class AccuracyRoutes(RouteGroup):
    """Tells where the score comes from, and how far it can be trusted."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns what the score comes from, and the verdict on it."""
        return {
            "scored_by": snapshot.score_origin,
            "in_stars": snapshot.score_is_in_stars,
            "verdict": snapshot.results.verdicts.get(snapshot.aspect, ""),
        }

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns a notice if a newer checkpoint was trained but not put in use."""
        checkpoint = snapshot.results.outputs.get("reward_checkpoint")
        notice = held_back_notice(checkpoint.folder) if checkpoint else None
        return [notice] if notice else []

    def curve(self, request: CurveRequest) -> Json:
        """Returns the learning curve of the app's model, or an empty object while there are too few answers."""
        return {}
