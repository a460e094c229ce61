"""A Dagster Component, for a `defs.yaml` in a team's own code location."""

import dagster as dg

from curation_pipeline.orchestration.definitions import build_definitions


class CurationComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, sensor and schedule of one curation project.

    `project` is the path of its project file, relative to the folder of this `defs.yaml`.
    """

    project: str

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Loads the project file, and returns the project's definitions."""
        return build_definitions(context.path / self.project)
