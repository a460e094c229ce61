"""Requests about one image's large view."""

from curation_pipeline.app.requests.base import AspectRequest, ImageId


class ImageRequest(AspectRequest):
    """Asks about one image."""

    image: ImageId
