"""The routes for the project as a whole: its files, and the runs of its pipeline."""

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.requests.base import AspectRequest
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.evaluation.sentences import counted


class PipelineRoutes(RouteGroup):
    """Starts runs, and tells how far they have come."""

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the project's name, its numbers of files and images, and the state of the last run."""
        workspace = self._workspace
        results = snapshot.results
        embeddings = results.outputs.get("image_embeddings")
        return {
            "project": workspace.config.name or workspace.config.root.resolve().name,
            "file": str(workspace.config.file),
            "files": len(results.files),
            "files_version": results.files_version,
            "unreadable": results.unreadable_count,
            "all_listed": "raw_images" in results.outputs,
            "images": len(results.image_ids),  # identical files count once
            "embedded": int(snapshot.run.is_embedded.sum()),
            "run": self._run_status(snapshot),
            "behind": workspace.automatic_runs.is_behind,
            "updates_by_itself": workspace.automatic_runs.updates_results(workspace.config),
            "unused_answers": embeddings.metadata.get("unused_answers", "") if embeddings else "",
        }

    def problems(self, snapshot: AspectSnapshot) -> list[str]:
        """Returns the errors of the app's threads."""
        return list(dict.fromkeys(self._workspace.problems.values()))

    def run(self, request: AspectRequest) -> Json:
        """Starts a run of the whole pipeline, unless one that the app started is still going."""
        self._workspace.runs.start()
        return {}

    def _run_status(self, snapshot: AspectSnapshot) -> Json:
        """Returns `PipelineRuns.status`, with a `text` for the user in every state."""
        status = self._workspace.runs.status()
        return status if "text" in status else status | {"text": self._describe_work_left(snapshot)}

    def _describe_work_left(self, snapshot: AspectSnapshot) -> str:
        """Says what the next run has to do, or returns "" if the results are up to date."""
        workspace = self._workspace
        image_count = len(snapshot.results.image_ids)
        embedded_count = int(snapshot.run.is_embedded.sum())
        if embedded_count < image_count:
            return f"{embedded_count:,} of {counted(image_count, 'image')} ready"
        if not workspace.automatic_runs.is_behind:
            return ""
        if workspace.automatic_runs.updates_results(workspace.config):
            return "Review and the report follow when you pause"
        if workspace.config.train.mode == "finetune":
            return "Update results to fine-tune on your latest changes"
        return "Review and the report lack your latest changes"
