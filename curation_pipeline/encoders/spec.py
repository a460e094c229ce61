"""Encoder names, such as `hf:google/siglip-base-patch16-224`, and the back ends that load them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Self

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import CurationError, EncoderError, first_line
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.registry import Registry
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.layout import ENCODER_FOLDER, TUNED_WEIGHTS_FILE
from curation_pipeline.encoders.info import with_encoder_suffix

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
WEIGHT_FILE_ENDINGS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class EncoderSpec:
    """`text` is the name as the user gave it. `folder` holds the weights, if they are local; `file`, if they are one.

    `tuned` is a file of fine-tuned weights to lay over them. `revision` and `tokenizer` are what a checkpoint recorded.
    `detail` counts the crops. Any other encoders are `beside` this one, and each of the `members` is loaded on its own.
    """

    text: str
    backend: str
    name: str
    folder: Path | None = None
    tuned: Path | None = None
    file: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    detail: int = 0
    int8: bool = False
    phrases: bool = False
    beside: tuple["EncoderSpec", ...] = ()

    @classmethod
    def side_by_side(
        cls, texts: Sequence[str], root: Path, detail: int = 0, *, int8: bool = False, phrases: bool = False
    ) -> Self:
        first, *others = (replace(cls.parse(text, root), detail=detail, int8=int8, phrases=phrases) for text in texts)
        return replace(first, beside=tuple(others))

    @property
    def members(self) -> tuple["EncoderSpec", ...]:
        return (replace(self, beside=()), *self.beside)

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
        if backend == "open_clip" and (path := _weight_file(name)):
            file = folder / Path(path).name if folder else resolve_path(root, path)
            if not file.is_file():
                raise EncoderError(f"Cannot load the encoder '{text}': {file} is not a file. Correct 'encoder'.")
            return cls(text, backend, name, file.parent, file=file.name)
        folder = folder or resolve_path(root, name.removeprefix(_LOCAL_DIR))
        if name.startswith((_LOCAL_DIR, ".", "/", "~")) or (backend == "hf" and folder.is_dir()):
            if not folder.is_dir():
                raise EncoderError(f"Cannot load the encoder '{text}': {folder} is not a folder. Correct 'encoder'.")
            return cls(text, backend, name, folder)
        return cls(text, backend, name)

    @classmethod
    def of_checkpoint(cls, checkpoint: Path, instead: str | Sequence[str] | None = None) -> Self:
        """The encoders that a checkpoint folder needs. `instead` names other places for the same weights, in order."""
        manifest, specs = read_manifest(checkpoint), list[Self]()
        recorded = [manifest["encoder"], *manifest["encoder"].get("beside", ())]
        places = [instead] if isinstance(instead, str) else list(instead or ())
        if len(places) > len(recorded):
            raise EncoderError(f"{len(places)} encoders are named, but the checkpoint has {len(recorded)}.")
        for number, (own, place) in enumerate(zip_longest(recorded, places)):
            bundled = checkpoint / with_encoder_suffix(ENCODER_FOLDER, number)
            spec = cls.parse(place or own["name"], Path.cwd(), bundled if not place and bundled.is_dir() else None)
            revision, detail = None if place else own.get("revision"), own["preprocessing"].get("detail", 0)
            spec = replace(spec, revision=revision, tokenizer=own.get("tokenizer"))
            specs.append(replace(spec, detail=detail, int8=own.get("int8", False), phrases=own.get("phrases", False)))
        tuned = checkpoint / TUNED_WEIGHTS_FILE if manifest.get("base_encoder") else None
        return replace(specs[0], tuned=tuned, beside=tuple(specs[1:]))

    def local_files(self) -> list[Path]:
        if self.folder and self.file:
            return [self.folder / self.file]
        return sorted(p for p in self.folder.iterdir() if p.is_file() and p.name[0] != ".") if self.folder else []

    def stamp(self) -> str:
        """Changes when the name may stand for other weights, and costs no model load."""
        files = [(path.name, file_stamp(path.stat())) for path in self.local_files()]
        recorded = self.tuned and file_digest(self.tuned), self.revision, self.tokenizer, self.detail
        options = "int8" * self.int8, "phrases" * self.phrases
        return json_digest(
            self.text, files, *filter(None, (*recorded, *options)), *(own.stamp() for own in self.beside)
        )

    def load(self) -> "Encoder":
        """The first encoder: on the CPU, in float32, frozen."""
        try:
            encoder = BACKENDS[self.backend](self._source())
            encoder.int8, encoder.phrases = self.int8, self.phrases
            if self.detail:
                encoder.preprocessing = encoder.preprocessing.with_detail(self.detail)
            if self.tuned:
                from curation_pipeline.encoders.tuned_weights import load_tuned_weights

                load_tuned_weights(encoder, self.tuned)
            encoder.identify(self.text)
            if encoder.lowers_prompts and self.tokenizer not in (None, encoder.info.tokenizer):
                encoder.lowers_prompts = False  # the checkpoint's heads learned from prompts as they were typed
                encoder.identify(self.text)
        except Exception as error:
            cause = str(error) if isinstance(error, CurationError) else first_line(error)
            at = f" at the checkpoint's revision {self.revision}" if self.revision else ""
            raise EncoderError(
                f"Cannot load the encoder '{self.text}'{at}: {cause.rstrip('.')}. "
                "Check the name under 'encoder', and the network if its weights are not yet downloaded."
            ) from None
        return encoder

    def _source(self) -> str:
        """The name for the back end, which knows nothing of projects or checkpoints."""
        if self.folder and self.file:
            return f"{self.name.partition('/')[0]}/{self.folder / self.file}"
        if self.folder:
            return f"{_LOCAL_DIR if self.name.startswith(_LOCAL_DIR) else ''}{self.folder}"
        return f"{self.name.partition('@')[0]}@{self.revision}" if self.revision else self.name


def _weight_file(name: str) -> str:
    """The path in open_clip's `<architecture>/<path>`, or nothing."""
    architecture, _, tag = name.partition("/")
    return tag if ":" not in architecture and tag.lower().endswith(WEIGHT_FILE_ENDINGS) else ""
