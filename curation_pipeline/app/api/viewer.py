"""The routes for one image's large view."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.image_details import image_details
from curation_pipeline.app.requests.viewer import ImageRequest


class ViewerRoutes(RouteGroup):
    """Tells what is known of single images."""

    def image(self, request: ImageRequest) -> Json:
        """Returns all that is known of one image, for its large view."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        return image_details(snapshot, self._workspace.answers, request.image)
