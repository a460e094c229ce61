"""What the stages of one run share, and the rule by which they reuse an earlier output."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.markdown import markdown_table
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import MAIN_TABLE, Output, WorkFolder


@dataclass
class Result:
    """What a stage computed. `table` is the asset's own; `files` go beside it."""

    table: pa.Table | None
    metadata: dict[str, Any] = field(default_factory=dict)
    files: Mapping[str, pa.Table | bytes | Path] = field(default_factory=dict)
    preview: pa.Table | None = None


class Run:
    def __init__(self, config: ProjectConfig, accelerator: Accelerator | None = None) -> None:
        self.config = config
        self.accelerator = accelerator or Accelerator(config.compute)
        self.work = WorkFolder(config.work_path)
        self.cache = VectorCache(config.cache_path)
        self.shared: dict[str, Any] = {}  # costly objects that several stages need, by what they were made from

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.config)

    @cached_property
    def encoder_spec(self) -> EncoderSpec:
        return EncoderSpec.parse(self.config.encoder, self.config.root)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against another run of this project, and against cleaning."""
        with self.work.lock(), self.cache.in_use(self.work.path):
            yield

    def reuse_or_compute(self, asset: str, depends_on: Any, compute: Callable[[], Result]) -> Output:
        """`depends_on` is everything but the code that the result depends on, as JSON values."""
        return self.reuse(asset, depends_on) or self.output(asset, depends_on, compute())

    def reuse(self, asset: str, depends_on: Any) -> Output | None:
        found = self.work.find(asset, output_key(depends_on))
        if found is None:
            return None
        done = found.metadata["computed"] + found.metadata["reused"]
        return replace(found, metadata=found.metadata | {"computed": 0, "reused": done})

    def output(self, asset: str, depends_on: Any, result: Result) -> Output:
        files, metadata = dict(result.files), {"computed": 0, "reused": 0, "rejected": 0}
        shown = result.table if result.preview is None else result.preview
        if result.table is not None:
            files[MAIN_TABLE] = result.table
            metadata |= {"computed": len(result.table), "rows": len(result.table)}
        described = metadata | result.metadata | {"preview": markdown_table(shown)}
        return self.work.draft(asset, output_key(depends_on), files, described)


def output_key(depends_on: Any) -> str:
    return digest(code_version(), depends_on)[:32]


@cache
def code_version() -> str:
    """A hash of the source, so that no change can leave a stale result behind. Vectors have versions of their own."""
    sources = sorted(
        path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".html", ".js", ".css")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def table_version(output: Output, name: str = MAIN_TABLE) -> str:
    """The version of one table of an output, for stages that read nothing else of it."""
    return output.checksums[f"{name}.parquet"]
