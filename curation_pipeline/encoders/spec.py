"""Encoder names, such as `hf:google/siglip-base-patch16-224`, and the back ends that load them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from curation_pipeline.config.project import resolve_path
from curation_pipeline.errors import CurationError, EncoderError, first_line
from curation_pipeline.registry import Registry
from curation_pipeline.store.files import digest, file_digest, file_stamp

if TYPE_CHECKING:
    from curation_pipeline.encoders.base import Encoder

BACKENDS: Registry[Callable[[str], "Encoder"]] = Registry(
    "encoder back end",
    {
        "hf": "curation_pipeline.encoders.transformers_backend:TransformersEncoder",
        "open_clip": "curation_pipeline.encoders.open_clip_backend:OpenClipEncoder",
        "timm": "curation_pipeline.encoders.timm_backend:TimmEncoder",
    },
)
_LOCAL_DIR = "local-dir:"


@dataclass(frozen=True)
class EncoderSpec:
    """`text` is the name as the user gave it. `folder` holds the weights, if they are local.

    `tuned` is a file of fine-tuned weights to lay over them.
    """

    text: str
    backend: str
    name: str
    folder: Path | None = None
    tuned: Path | None = None

    @classmethod
    def parse(cls, text: str, root: Path, folder: Path | None = None) -> Self:
        """`folder`, if given, takes the place of the local folder that the name points to."""
        backend, separator, name = text.partition(":")
        if not (separator and name):
            raise EncoderError(
                f"The encoder '{text}' names no back end. Write 'hf:<repo or folder>', "
                "'open_clip:<arch>/<pretrained tag>' or 'timm:<name>'."
            )
        BACKENDS.require(backend)
        folder = folder or resolve_path(root, name.removeprefix(_LOCAL_DIR))
        if name.startswith((_LOCAL_DIR, ".", "/", "~")) or (backend == "hf" and folder.is_dir()):
            if not folder.is_dir():
                raise EncoderError(f"Cannot load the encoder '{text}': {folder} is not a folder. Correct 'encoder'.")
            return cls(text, backend, name, folder)
        return cls(text, backend, name)

    def local_files(self) -> list[Path]:
        return sorted(p for p in self.folder.iterdir() if p.is_file() and p.name[0] != ".") if self.folder else []

    def stamp(self) -> str:
        """Changes when the name may stand for other weights, and costs no model load."""
        files = [(path.name, file_stamp(path.stat())) for path in self.local_files()]
        return digest(self.text, files, *([file_digest(self.tuned)] if self.tuned else []))

    def load(self) -> "Encoder":
        """On the CPU, in float32, frozen."""
        name = self.name
        if self.folder:
            name = f"{_LOCAL_DIR if name.startswith(_LOCAL_DIR) else ''}{self.folder}"
        try:
            encoder = BACKENDS[self.backend](name)
            if self.tuned:
                from curation_pipeline.encoders.tuned import apply_tuned

                apply_tuned(encoder, self.tuned)
            encoder.identify(self.text)
        except Exception as error:
            cause = str(error) if isinstance(error, CurationError) else first_line(error)
            raise EncoderError(
                f"Cannot load the encoder '{self.text}': {cause.rstrip('.')}. "
                "Check the name under 'encoder', and the network if its weights are not yet downloaded."
            ) from None
        return encoder
