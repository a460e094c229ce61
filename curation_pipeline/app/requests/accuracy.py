"""Requests about how good the model is."""

from curation_pipeline.app.requests.base import AspectRequest, Way


class CurveRequest(AspectRequest):
    """Asks for the learning curve of what a way of labelling teaches: the classes, or else the score."""

    way: Way = "stars"


class VerdictRequest(AspectRequest):
    """Asks how good the model is that a way of labelling teaches. With no way, it is the one that the report grades."""

    way: Way | None = None
