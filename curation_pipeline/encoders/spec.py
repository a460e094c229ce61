"""Encoder names, such as `hf:google/siglip-base-patch16-224`, and the registry of the back ends that load them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.registry import Registry
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.layout import ENCODER_FOLDER, TUNED_WEIGHTS_FILE
from curation_pipeline.encoders.info import with_encoder_suffix
from curation_pipeline.errors import CurationError, EncoderError, first_line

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
"""By the part of an encoder's name before the colon. An entry is called with the rest, and returns an `Encoder`."""

WEIGHT_FILE_ENDINGS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_LOCAL_DIR_PREFIX = "local-dir:"


@dataclass(frozen=True)
class EncoderSpec:
    """All that is needed to load an encoder, or several side by side. Making one loads nothing.

    Attributes:
        text: The whole name, as the user gave it.
        backend: The part before the first colon.
        name: The part after it.
        folder: The folder that holds the weights, if they are local.
        tuned: A file of fine-tuned weights to lay over the pretrained ones.
        file: The name of the weights' file in `folder`, if they are a single file.
        revision: The commit on the Hugging Face Hub that a checkpoint recorded.
        tokenizer: The hash of the tokenizer that a checkpoint recorded.
        detail: The number of crops, cut at an image's own resolution, that the model sees as well as the whole image.
        int8: Whether image features are computed in 8 bits.
        phrases: Whether prompts are also read phrase by phrase.
        beside: The project's other encoders. Each of the `members` is loaded on its own.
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
    def parse(cls, text: str, root: Path, folder: Path | None = None) -> Self:
        """Returns the spec of one encoder's name, after checking its back end and any local path.

        Args:
            text: The name, such as `timm:resnet18` or `hf:./weights`.
            root: The folder that a relative path starts from.
            folder: If given, it takes the place of the local folder that the name points to.
        """
        backend, colon, name = text.partition(":")
        if not (colon and name):
            raise EncoderError(
                f"The encoder '{text}' names no back end. Write 'hf:<repo or folder>', "
                "'open_clip:<arch>/<pretrained tag>' or 'timm:<name>'."
            )
        BACKENDS.require(backend)

        if backend == "open_clip" and (path := _open_clip_weight_file(name)):
            file = folder / Path(path).name if folder else resolve_path(root, path)
            if not file.is_file():
                raise EncoderError(f"Cannot load the encoder '{text}': {file} is not a file. Correct 'encoder'.")
            return cls(text, backend, name, file.parent, file=file.name)

        folder = folder or resolve_path(root, name.removeprefix(_LOCAL_DIR_PREFIX))
        is_path = name.startswith((_LOCAL_DIR_PREFIX, ".", "/", "~")) or Path(name).is_absolute()
        is_local = is_path or (backend == "hf" and folder.is_dir())
        if not is_local:
            return cls(text, backend, name)
        if not folder.is_dir():
            raise EncoderError(f"Cannot load the encoder '{text}': {folder} is not a folder. Correct 'encoder'.")
        return cls(text, backend, name, folder)

    @classmethod
    def side_by_side(
        cls, texts: Sequence[str], root: Path, detail: int = 0, *, int8: bool = False, phrases: bool = False
    ) -> Self:
        """Returns one spec for the names of one or more encoders, which all get the same options."""
        first, *others = (replace(cls.parse(text, root), detail=detail, int8=int8, phrases=phrases) for text in texts)
        return replace(first, beside=tuple(others))

    @classmethod
    def of_checkpoint(cls, checkpoint: Path, instead: str | Sequence[str] | None = None) -> Self:
        """Returns the spec of the encoders that a checkpoint, a saved reward model, was trained on.

        Args:
            checkpoint: Its folder.
            instead: Other names under which the same weights are found, in the order of its encoders.
        """
        manifest = read_manifest(checkpoint)
        records = [manifest["encoder"], *manifest["encoder"].get("beside", ())]
        other_names = [instead] if isinstance(instead, str) else list(instead or ())
        if len(other_names) > len(records):
            raise EncoderError(f"{len(other_names)} encoders are named, but the checkpoint has {len(records)}.")
        first, *others = (
            cls._from_record(record, checkpoint / with_encoder_suffix(ENCODER_FOLDER, index), other_name)
            for index, (record, other_name) in enumerate(zip_longest(records, other_names))
        )
        tuned = checkpoint / TUNED_WEIGHTS_FILE if manifest.get("base_encoder") else None
        return replace(first, tuned=tuned, beside=tuple(others))

    @classmethod
    def _from_record(cls, record: Mapping[str, Any], bundled_folder: Path, other_name: str | None) -> Self:
        """Returns the spec for one encoder of a checkpoint's manifest, whose weights may be in `bundled_folder`.

        With `other_name`, the weights are loaded under that name instead. The options always come from the `record`.
        """
        if other_name:
            spec = cls.parse(other_name, Path.cwd())
        else:
            spec = cls.parse(record["name"], Path.cwd(), bundled_folder if bundled_folder.is_dir() else None)
            spec = replace(spec, revision=record.get("revision"))
        return replace(
            spec,
            tokenizer=record.get("tokenizer"),
            detail=record["preprocessing"].get("detail", 0),
            int8=record.get("int8", False),
            phrases=record.get("phrases", False),
        )

    @property
    def members(self) -> tuple["EncoderSpec", ...]:
        """The spec of each encoder on its own."""
        return (replace(self, beside=()), *self.beside)

    def local_files(self) -> list[Path]:
        """Returns the first encoder's own files, without hidden ones. There are none if its weights are not local."""
        if not self.folder:
            return []
        if self.file:
            return [self.folder / self.file]
        return sorted(path for path in self.folder.iterdir() if path.is_file() and not path.name.startswith("."))

    def stamp(self) -> str:
        """Returns a hash that changes when the name may stand for other weights. It costs no model load.

        It covers the name, the sizes and times of local files, the options, and the encoders `beside`. The cache's
        record of the encoder is filed under it, so options that are not set must add nothing to it.
        """
        file_stamps = [(path.name, file_stamp(path.stat())) for path in self.local_files()]
        options = [
            file_digest(self.tuned) if self.tuned else None,
            self.revision,
            self.tokenizer,
            self.detail,
            "int8" if self.int8 else None,
            "phrases" if self.phrases else None,
        ]
        set_options = [option for option in options if option]
        return json_digest(self.text, file_stamps, *set_options, *(other.stamp() for other in self.beside))

    def load(self) -> "Encoder":
        """Loads the first encoder: on the CPU, in float32, and frozen.

        Raises:
            EncoderError: For any fault of the back end, with advice for the user.
        """
        try:
            return self._load()
        except Exception as error:
            cause = str(error) if isinstance(error, CurationError) else first_line(error)
            at_revision = f" at the checkpoint's revision {self.revision}" if self.revision else ""
            raise EncoderError(
                f"Cannot load the encoder '{self.text}'{at_revision}: {cause.rstrip('.')}. "
                "Check the name under 'encoder', and the network if its weights are not yet downloaded."
            ) from None

    def _load(self) -> "Encoder":
        """Has the back end load the model, and applies the options and any fine-tuned weights."""
        encoder = BACKENDS[self.backend](self._name_for_backend())
        encoder.int8 = self.int8
        encoder.phrases = self.phrases
        if self.detail:
            encoder.preprocessing = encoder.preprocessing.with_detail(self.detail)
        if self.tuned:
            from curation_pipeline.encoders.tuned_weights import load_tuned_weights

            load_tuned_weights(encoder, self.tuned)
        encoder.identify(self.text, remember_under=self._identity_key(encoder))
        if self.tokenizer not in (None, encoder.info.tokenizer) and encoder.lowers_prompts:
            encoder.lowers_prompts = False  # the checkpoint's heads learned from prompts as they were typed
            encoder.identify(self.text)
        return encoder

    def _identity_key(self, encoder: "Encoder") -> list[Any]:
        """Returns all that a loaded encoder's identity follows from, or nothing if its files alone do not decide it."""
        if self.tuned or BACKENDS.is_added(self.backend) or not encoder.source_stamp:
            return []
        return [encoder.source_stamp, BACKENDS.version(self.backend), self.detail]

    def _name_for_backend(self) -> str:
        """Returns `name` with its path resolved or its revision pinned, since a back end knows nothing of projects."""
        if self.folder and self.file:
            architecture = self.name.partition("/")[0]
            return f"{architecture}/{self.folder / self.file}"
        if self.folder:
            prefix = _LOCAL_DIR_PREFIX if self.name.startswith(_LOCAL_DIR_PREFIX) else ""
            return f"{prefix}{self.folder}"
        if self.revision:
            repository = self.name.partition("@")[0]
            return f"{repository}@{self.revision}"
        return self.name


def _open_clip_weight_file(name: str) -> str:
    """Returns the path in a name of the form `<architecture>/<path>`, or an empty text for any other name."""
    architecture, _, tag = name.partition("/")
    is_file = ":" not in architecture and tag.lower().endswith(WEIGHT_FILE_ENDINGS)
    return tag if is_file else ""
