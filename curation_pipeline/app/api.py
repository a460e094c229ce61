"""What the page can ask. Each method is the route `POST /api/<name>`, and takes its argument as JSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from curation_pipeline.app import cut as cutting
from curation_pipeline.app import grid as browsing
from curation_pipeline.app import review as reviewing
from curation_pipeline.app.answers import SETTINGS_FILE, Contents
from curation_pipeline.app.grid import Query
from curation_pipeline.app.image_details import details
from curation_pipeline.app.next_question import Asking, next_question
from curation_pipeline.app.read_only import why_answers_cannot_be_saved, why_no_export
from curation_pipeline.app.requests import AboutAnswer, AboutImage, Named, NewAnswer, NewDecision, NewSettings, Way
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.config.answers import ANSWERS_FORMAT, AnswerFile
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.held_back import held_back_notice
from curation_pipeline.feedback.decisions.saved import project_decision_files

Json = dict[str, Any]


class PageOfGrid(Query):
    offset: int = Field(0, ge=0)
    limit: int = Field(120, ge=1, le=100_000)


class AboutColumn(Named):
    column: str


class AboutWay(Named):
    way: Way = "stars"


class Api:
    def __init__(self, workspace: Workspace, seed: int | None = None) -> None:
        self._workspace, self._rng = workspace, np.random.default_rng(seed)

    def state(self, about: Named) -> Json:
        workspace = self._workspace
        scene, files = workspace.scene(about.aspect), workspace.answers.files()
        results, contents = scene.ground.results, {file: workspace.answers.read(file) for file in files}
        return {
            "project": workspace.config.name or workspace.config.root.resolve().name,
            "file": str(workspace.config.file),
            "version": scene.version,
            "aspects": workspace.aspects(),
            "files": len(results.files),
            "rejected": results.rejected,
            "all_listed": "raw_images" in results.outputs,
            "images": len(results.ids),
            "embedded": int((scene.ground.row_of_image >= 0).sum()),
            "reads_text": scene.ground.features is not None and workspace.models.reads_text,
            "columns": list(scene.columns),
            "scored_by": scene.scored_by or ("the checkpoint" if "score" in scene.columns else ""),
            "in_stars": bool(scene.score and scene.score.in_stars),
            "answers": {file.way: len(own.answers) for file, own in contents.items() if file.aspect == about.aspect},
            "settings": workspace.settings(about.aspect) | {"classes": self._classes(scene)},
            "run": workspace.runs.status(),
            "cannot_save": why_answers_cannot_be_saved(workspace.config),
            "behind": self._is_behind(results, contents),
            "review_version": [
                results.outputs[name].version for name in ("judgements", "review_queue") if name in results.outputs
            ],
            "verdict": results.verdicts.get(about.aspect, ""),
            "has_report": "report" in results.outputs,
            "problems": self._problems(results, contents),
        }

    def run(self, _: Named) -> Json:
        self._workspace.runs.start()
        return {}

    def images(self, page: PageOfGrid) -> Json:
        scene, files = self._found(page)
        shown = [*filter(None, [page.sort]), *(own.column for own in page.filters)]
        tiles = browsing.tiles(scene, files[page.offset : page.offset + page.limit], shown)
        return {"version": scene.version, "total": len(files), "tiles": tiles}

    def column(self, about: AboutColumn) -> Json:
        return browsing.describe(self._workspace.scene(about.aspect).column(about.column))

    def image(self, about: AboutImage) -> Json:
        return details(self._workspace.scene(about.aspect), self._workspace.answers, about.image)

    def cut(self, cut: cutting.Cut) -> Json:
        return cutting.sides(*self._found(cut), cut.cut)

    def export(self, wanted: cutting.Export) -> Json:
        if obstacle := why_no_export(self._workspace.config):
            raise Rejected(obstacle)
        return {"path": str(cutting.export_files(*self._found(wanted), wanted)), "count": wanted.count}

    def question(self, asking: Asking) -> Json:
        """It holds no prediction."""
        scene = self._workspace.scene(asking.aspect)
        answers = self._workspace.answers.read(AnswerFile(asking.aspect, asking.way)).answers
        results = scene.ground.results
        files = results.first_file[next_question(scene, asking, answers, self._rng)]
        return {
            "images": results.files["image_id"].take(files).to_pylist(),
            "prompt": results.shared_prompt(files),
        }

    def answer(self, new: NewAnswer) -> Json:
        workspace, results = self._workspace, self._workspace.ground.results
        files = [results.file(image) for image in new.images]
        if len(set(files)) < len(files):
            raise Rejected("An image cannot be compared with itself.")
        if new.way == "classes" and new.answer not in self._classes(workspace.scene(new.aspect)):
            raise Rejected(f"'{new.answer}' is not one of the classes. Add it first.")
        about = {
            "paths": results.files["path"].take(files).to_pylist(),
            "prompt": results.shared_prompt(files),
        }
        workspace.answers.add(AnswerFile(new.aspect, new.way), new.id, new.rater, new.images, new.answer, **about)
        workspace.changed()
        return {}

    def undo(self, about: AboutAnswer) -> Json:
        file = AnswerFile(about.aspect, about.way)
        reviewing.withdraw(self._workspace.ground.results, self._workspace.answers, file, about.id)
        self._workspace.changed()
        return {}

    def settings(self, new: NewSettings) -> Json:
        changes = new.model_dump(exclude={"aspect"}, exclude_none=True)
        with self._workspace.answers.editing(SETTINGS_FILE, ANSWERS_FORMAT) as document:
            document.setdefault("aspects", {}).setdefault(new.aspect, {}).update(changes)
        self._workspace.changed()
        return {}

    def curve(self, about: AboutWay) -> Json:
        scene = self._workspace.scene(about.aspect)
        curve = scene.class_curve if about.way == "classes" else scene.score_curve
        return curve._asdict() if curve else {}

    def review(self, _: Named) -> Json:
        return reviewing.review(self._workspace.ground.results, self._workspace.answers)

    def decide(self, new: NewDecision) -> Json:
        saved = reviewing.decide(self._workspace.ground.results, self._workspace.answers, new)
        self._workspace.changed()
        return {"saved": saved}

    def _found(self, query: Query) -> tuple[AspectSnapshot, np.ndarray]:
        scene = self._workspace.scene(query.aspect)
        plain = Query(**{name: getattr(query, name) for name in Query.model_fields})
        return scene, browsing.found_files(scene, self._workspace.models, plain)

    def _classes(self, scene: AspectSnapshot) -> list[str]:
        """Those that were typed in keep their places, and so their keys."""
        given = self._workspace.answers.read(AnswerFile(scene.aspect, "classes")).answers
        known = {answer.label.text for answer in given} | scene.ground.results.classes.get(scene.aspect, set())
        return list(dict.fromkeys([*self._workspace.settings(scene.aspect)["classes"], *sorted(known)]))

    def _problems(self, results: PipelineResults, contents: Mapping[AnswerFile, Contents]) -> list[str]:
        """What the page shows above everything else: errors, unusable answers, and a checkpoint that is held back."""
        problems = list(self._workspace.problems.values())
        problems += [file.problems[0] for file in contents.values() if file.problems]
        in_use = results.outputs.get("reward_checkpoint")
        if in_use and (notice := held_back_notice(in_use.folder)):
            problems.append(notice)
        return problems

    def _is_behind(self, results: PipelineResults, contents: Mapping[AnswerFile, Contents]) -> bool:
        """Whether the answers or the decisions have changed since the pipeline last read them."""
        if "judgements" not in results.outputs:
            return False
        config, read = results.config, results.outputs["judgements"].metadata.get("records_by_file", {})
        counted = sum(read.get(source, 0) for source in results.app_sources.to_pylist())
        files = [*(config.answers_path / own.name for own in contents), *project_decision_files(config)]
        then = (config.work_path / "judgements" / "latest.json").stat().st_mtime
        given = sum(len(own.answers) + len(own.problems) for own in contents.values())
        return counted != given or any(file.exists() and file.stat().st_mtime > then for file in files)
