"""The shortcut that a project finds with no settings, the model's figures beside it, and the verdict.

Each project names its label file as it is, with all of its columns. The stages run in this process.
"""

import argparse
import shutil
from typing import Any

import common
import yaml

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.evaluation.headlines import PAIRS_ALIKE, PAIRS_IN_ORDER, PAIRS_SAME_FACT, headlines, matching_row

# For each part: the data set, its label file, and the columns that have other names than their roles.
PARTS = {
    "quality": ("agiqa", "data.csv", {"image": "name", "rating": "mos_quality"}),
    "resnet": ("agiqa", "data.csv", {"image": "name", "rating": "mos_quality"}),
    "alignment": ("agiqa", "data.csv", {"image": "name", "rating": "mos_align"}),
    "clive": ("clive", "labels.csv", {}),
    "oasis": ("oasis", "labels.csv", {}),
}
UP_TO_EVALUATION = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]


def settings_of(args: argparse.Namespace, part: str) -> dict[str, Any]:
    encoder = {"encoder": common.RESNET} if part == "resnet" else {}
    data_set, labels, columns = PARTS[part]
    folder = args.data.resolve() / data_set
    return encoder | {
        "images": [str(folder / "images")],
        "feedback": [{"kind": "rating", "path": str(folder / labels), "columns": columns}],
        "cache": str(args.cache.resolve()),
        "seed": args.seed,
        "evaluation": {"compare": False},  # the other arms change none of these figures
    }


def main() -> None:
    args = common.arguments(__doc__, list(PARTS))
    for part in args.only:
        folder = args.work / f"shortcut-{part}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "curation.yaml").write_text(yaml.safe_dump(settings_of(args, part)))
        evaluation = run_stages(load_config(folder), UP_TO_EVALUATION)["evaluation"]
        table = evaluation.table()
        (headline,) = headlines(table)
        print(evaluation.metadata["verdicts"][0]["text"])
        for arm in ("checkpoint", "shortcut"):
            for metric in (headline.row["metric"], PAIRS_IN_ORDER, PAIRS_SAME_FACT, PAIRS_ALIKE):
                row = matching_row(table, headline.row, arm, metric)
                if row.get("value") is not None:
                    print(f"  {arm} {metric}: {row['value']:.3f}, n = {row['n']:,} ({row['protocol']})", flush=True)


if __name__ == "__main__":
    main()
