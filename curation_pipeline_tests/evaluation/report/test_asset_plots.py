import pyarrow as pa

from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.report import plots
from curation_pipeline.evaluation.report.asset_plots import plots_of


def test_a_plot_is_drawn_again_only_for_another_output(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "loss_histogram", lambda table: drawn.append(len(table)) or f"{len(table)} losses")
    work = WorkFolder(tmp_path)
    for count in (2, 2, 3, 3):
        losses = pa.table({"aspect": ["reward"] * count, "kind": ["pair"] * count, "loss": [0.5] * count})
        output = work.publish(work.draft("sample_losses", "key", {"table": losses}, {}))
        assert plots_of(output) == {"loss_histogram": f"{count} losses"}
    assert drawn == [2, 3]


def test_an_output_with_nothing_to_draw_has_no_plot(tmp_path):
    untrained = WorkFolder(tmp_path).draft("reward_checkpoint", "key", {}, {})
    assert [plots_of(untrained), plots_of(untrained)] == [{"training_curve": None}] * 2
