"""A scan that is interrupted keeps what it has read, and what the scan before it knew."""

import pytest

from curation_pipeline.images.inventory import take_inventory
from curation_pipeline_tests.support.projects import picture
from curation_pipeline_tests.support.sources import inventory, source_at


def test_the_next_scan_reads_only_the_rest(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(10, 20):
        picture(number).save(tmp_path / "photos" / f"{number}.png")
    inventory(tmp_path, "photos")
    for number in range(10, 16):
        picture([number, 1], size=(40, 40)).save(tmp_path / "photos" / f"{number}.png")
    seen = []

    def interrupt_at_the_fifth(image):
        seen.append(image)
        if len(seen) == 5:
            raise KeyboardInterrupt

    source = source_at(tmp_path, "photos")
    scan_file = tmp_path / "scan.parquet"
    with pytest.raises(KeyboardInterrupt):
        take_inventory(
            [(source, source.files())],
            [],
            attachments=(),
            workers=1,
            scan_file=scan_file,
            on_image=interrupt_at_the_fifth,
        )
    resumed = inventory(tmp_path, "photos")
    scan_file.unlink()
    assert resumed.computed == 2
    assert resumed.table.equals(inventory(tmp_path, "photos").table)
