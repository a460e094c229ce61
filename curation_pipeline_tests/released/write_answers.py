"""Writes a folder of answers with names, picks, a history and an interrupted change, as this release stores them.

python -m curation_pipeline_tests.released.write_answers curation_pipeline_tests/released/answers-history-1.tar.xz

Run it for each new version of those formats, and keep the earlier files.
"""

import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.store import journal
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.routes import Routes

LONG_NAME = "Насколько хорошо эта фотография передаёт настроение утра"


def write(archive):
    with tempfile.TemporaryDirectory() as scratch:
        box = Sandbox(Path(scratch), "unused").with_images(1)
        box.file.write_text("images: [photos]\nreview: {duplicate_cosine: 1}\n")
        a, b, *_ = map(file_digest, sorted(box.photos.glob("*.png")))
        box.run("raw_images")
        app = Routes(box, aspect="mood")
        app.ask("rate", images=[a, b], stars=2)
        first, _ = box.run("judgements").table("judgements").to_pylist()
        app = Routes(box, aspect="mood")
        app.ask("decide", sample_id=first["sample_id"], action="fix", was="2", label="3")
        app.ask("rate", images=[a], stars=5)
        app.rename("aspect", "mood", LONG_NAME)
        app.ask("flag", images=[a], flag="pick")
        with mock.patch.object(journal, "finish_change"):
            app.ask("flag", images=[b], flag="reject")
        with tarfile.open(archive, "w:xz") as tar:
            for name in ("curation.yaml", "photos", "curation_answers"):
                tar.add(box.root / name, name)


if __name__ == "__main__":
    write(sys.argv[1])
