"""The files of a transformers model, in a folder or on the Hugging Face Hub, and what transformers reads from them.

transformers takes seconds to import. So it is imported only where it is needed, and the settings that it has once read
from some files are remembered.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import torch
from PIL import Image

from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.hashing.file_reads import current_stamps
from curation_pipeline.core.hashing.remembered import remembered
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import EncoderError

_CONFIG_FILE = "config.json"
_IMAGE_SETTINGS_FILE = "preprocessor_config.json"
_SETTINGS_FILES = (_CONFIG_FILE, _IMAGE_SETTINGS_FILE, "processor_config.json")


@dataclass(frozen=True)
class ModelFiles:
    """Where one model's files are.

    Attributes:
        name: A folder, or a repository on the Hub.
        commit: The repository's commit, whose files never change. None for a folder.
        folder: Holds the files, or for a repository those that have been downloaded so far.
    """

    name: str
    commit: str | None
    folder: Path

    @classmethod
    def find(cls, name: str) -> Self:
        """Finds `<folder>`, `<repo>` or `<repo>@<revision>`. The Hub is asked what a branch or a tag stands for."""
        if Path(name).is_dir():
            return cls(name, None, Path(name))
        repository, _, revision = name.partition("@")
        try:
            config_file = huggingface_hub.hf_hub_download(repository, _CONFIG_FILE, revision=revision or None)
        except huggingface_hub.errors.HfHubHTTPError as error:  # whose first line gives only a status code
            raise EncoderError(" ".join(str(error).split())) from None
        folder = Path(config_file).parent
        return cls(repository, folder.name, folder)  # the Hub's cache keeps each commit in a folder of its name

    def fetch(self, file_name: str) -> Path | None:
        """Returns one of the files, which is downloaded unless it is on disk. None if there is no such file."""
        file = self.folder / file_name
        if self.commit and not file.is_file():
            with suppress(huggingface_hub.errors.EntryNotFoundError):
                huggingface_hub.hf_hub_download(self.name, file_name, revision=self.commit)
        return file if file.is_file() else None

    def stamp(self) -> str:
        """Returns a hash that changes with any file in the folder, and with the libraries that read them."""
        files = [str(file) for file in self.folder.iterdir()]
        return json_digest(current_stamps(files), version("transformers"), version("tokenizers"))

    def config(self) -> dict[str, Any]:
        """Returns the model's configuration, with transformers' defaults filled in."""
        return self._remembered("config", lambda: json.loads(self._load("AutoConfig").to_json_string(use_diff=False)))

    def preprocessing(self) -> Preprocessing:
        """Returns how the model wants its images. Raises EncoderError if their size varies."""

        def read() -> dict[str, Any]:
            return _preprocessing(self._load("AutoImageProcessor", backend="pil")).model_dump(mode="json")

        self.fetch(_IMAGE_SETTINGS_FILE)  # first, since the result is remembered under its hash
        return Preprocessing.model_validate(self._remembered("preprocessing", read))

    def load_model(self) -> torch.nn.Module:
        """Returns transformers' model, in float32. Raises EncoderError if the files lack some of its weights."""
        model, loading_report = self._load("AutoModel", dtype=torch.float32, output_loading_info=True)
        missing_weights = sorted(loading_report["missing_keys"])
        if missing_weights and all(key.startswith("pooler.") for key in missing_weights):
            model.pooler = None  # a classifier's checkpoint has none, and a random one would change on each load
        elif missing_weights:
            raise EncoderError(f"its checkpoint lacks {len(missing_weights)} weights, such as {missing_weights[0]}")
        return model

    def load_tokenizer(self, *, is_on_disk: bool) -> Any:
        """Returns transformers' tokenizer. If its files are known to be on disk, the Hub is not asked about them."""
        return self._load("AutoTokenizer", local_files_only=is_on_disk)

    def _load(self, auto_class: str, **options: Any) -> Any:
        """Has one of transformers' auto classes load its part of the files. No code that comes with them is run."""
        import transformers

        with _without_loading_messages():
            load = getattr(transformers, auto_class).from_pretrained
            return load(self.name, revision=self.commit, trust_remote_code=False, **options)

    def _remembered(self, what: str, read: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Returns what `read` gives, which is called only once for the same settings, transformers and code."""
        files = [self.folder / name for name in _SETTINGS_FILES]
        digests = {str(file): file_digest(file) for file in files if file.is_file()}
        return remembered([what, digests, version("transformers"), module_version(__name__)], read)


def _preprocessing(processor: Any) -> Preprocessing:
    """Returns the resize, crop and normalisation of an image processor. Raises EncoderError if its size varies."""
    size = processor.size
    if size is None or not (size.shortest_edge or size.height) or getattr(processor, "crop_pct", None):
        raise EncoderError(f"{type(processor).__name__} does not give images one fixed size")
    resize = (size.shortest_edge, size.shortest_edge) if size.shortest_edge else (size.height, size.width)
    does_crop = getattr(processor, "do_center_crop", False)
    return Preprocessing(
        resize=resize,
        crop=(processor.crop_size.height, processor.crop_size.width) if does_crop else resize,
        fit="shortest" if size.shortest_edge else "squash",
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
        round_crop_down=True,
    )


@contextmanager
def _without_loading_messages() -> Iterator[None]:
    """Silences transformers' warnings, and its progress bars unless they go to a terminal.

    Loading warns about harmless things. What matters, missing weights, is checked by the caller.
    """
    import transformers

    verbosity = transformers.logging.get_verbosity()
    hides_bars = transformers.logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    transformers.logging.set_verbosity_error()
    if hides_bars:
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if hides_bars:
            transformers.logging.enable_progress_bar()
