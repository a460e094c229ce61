"""Calls the app's routes directly, with no server and none of the app's threads."""

import inspect
import uuid

from curation_pipeline.app.api.table import api_functions
from curation_pipeline.app.workspace import Workspace

_ROUTES_WITH_AN_ID = {"answer", "rate", "flag", "take_back", "undo_last", "rename", "use_name", "settings"}


class Routes:
    """One running app, as a browser tab with this aspect and rater calls it. It sees the project as it is now."""

    def __init__(self, box, aspect="reward", rater="ann"):
        self.workspace = Workspace(box.project.config)
        self.aspect = aspect
        self.rater = rater
        self._functions = api_functions(self.workspace)

    def ask(self, route, **body):
        """Calls a route. A change gets a new `id` and this tab's rater, unless `body` has its own."""
        function = self._functions[route]
        (parameter,) = inspect.signature(function).parameters.values()
        defaults = {"aspect": self.aspect}
        if route in _ROUTES_WITH_AN_ID:
            defaults["id"] = uuid.uuid4().hex
        if "rater" in parameter.annotation.model_fields:
            defaults["rater"] = self.rater
        return function(parameter.annotation.model_validate(defaults | body))

    def answer(self, way, images, answer, **body):
        return self.ask("answer", way=way, images=images, answer=answer, **body)

    def rename(self, kind, name, new_name, **body):
        return self.ask("rename", kind=kind, name=name, new_name=new_name, **body)

    def undo(self, **body):
        """Undoes this rater's last change, and returns what the page would say."""
        return self.ask("undo_last", **body)["description"]

    def stored(self):
        """Returns the label of each answer that counts, by its aspect, way, rater and sorted images."""
        folder = self.workspace.answers
        return {
            (file.aspect, file.way, answer.rater, *sorted(answer.images)): answer.label.text
            for file in folder.files()
            for answer in folder.read(file).answers
        }
