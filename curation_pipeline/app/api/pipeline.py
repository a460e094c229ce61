"""The routes for the project as a whole: its files, and the runs of its pipeline."""

from collections.abc import Mapping

from curation_pipeline.app.answers import AnswerFileContents
from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.store.workdir import LATEST_FILE
from curation_pipeline.feedback.decisions.saved import project_decision_files

ContentsByFile = Mapping[AnswerFile, AnswerFileContents]


class PipelineRoutes(RouteGroup):
    """Starts runs, and tells how far they have come."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the project's name, its numbers of files and images, and the state of the last run."""
        workspace = self._workspace
        results = snapshot.results
        contents_by_file = {file: workspace.answers.read(file) for file in workspace.answers.files()}
        return {
            "project": workspace.config.name or workspace.config.root.resolve().name,
            "file": str(workspace.config.file),
            "files": len(results.files),
            "rejected": results.unreadable_count,
            "all_listed": "raw_images" in results.outputs,
            "images": len(results.image_ids),  # identical files count once
            "embedded": int(snapshot.run.is_embedded.sum()),
            "run": workspace.runs.status(),
            "behind": _has_unread_answers(results, contents_by_file),
        }

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the errors of the app's threads."""
        return list(self._workspace.problems.values())

    def run(self, request: AspectRequest) -> Json:
        """Starts a run of the whole pipeline, unless one that the app started is still going."""
        self._workspace.runs.start()
        return {}


def _has_unread_answers(results: PipelineResults, contents_by_file: ContentsByFile) -> bool:
    """Whether the answers or the review decisions have changed since the pipeline last read them."""
    if "judgements" not in results.outputs:
        return False
    records_by_file = results.outputs["judgements"].metadata.get("records_by_file", {})
    lines_then = sum(records_by_file.get(source, 0) for source in results.app_sources.to_pylist())
    lines_now = sum(len(contents.answers) + len(contents.problems) for contents in contents_by_file.values())
    if lines_now != lines_then:
        return True
    config = results.config
    last_read = (config.work_path / "judgements" / LATEST_FILE).stat().st_mtime
    paths = [config.answers_path / file.name for file in contents_by_file] + project_decision_files(config)
    return any(path.exists() and path.stat().st_mtime > last_read for path in paths)
