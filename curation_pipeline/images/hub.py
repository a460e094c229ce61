"""Hugging Face data sets: `datasets` says which files make a config and split, and reads the layouts that we don't."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import CurationError, InputError, did_you_mean, first_line
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.urls import stands_for_secret_url
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.containers.base import Blob, Row, WantedRows, to_blobs
from curation_pipeline.images.locations import File, stamp_of, suffix
from curation_pipeline.images.remote import is_url, with_retries
from curation_pipeline.images.sources import ImageSource, count_rows

_SHARD_SUFFIXES = (".parquet", ".tar")
_HUB_FILE = re.compile(r"hf://datasets/(?P<repo>[^@]+)@(?P<revision>[^/]+)/(?P<name>.+)")


def hub_source(settings: ImageSourceSettings, root: Path, exclude: Collection[Path]) -> ImageSource:
    rest = settings.path.removeprefix("hf://").rstrip("/")
    if resolve_path(root, rest).is_dir():
        return HubDataset(settings, root, str(resolve_path(root, rest).resolve()))
    repo = rest.removeprefix("datasets/")
    if repo.count("/") > 1:
        return ImageSource(settings, root, exclude)  # files within a repository are a plain fsspec URL
    return HubDataset(settings, root, repo)


def _class_names(features: Any) -> dict[str, list[str]]:
    from datasets import ClassLabel

    return {column: list(own.names) for column, own in (features or {}).items() if isinstance(own, ClassLabel)}


class HubDataset(ImageSource):
    """Its files are the Parquet or tar shards; in any other layout, each split counts as one file."""

    def __init__(self, settings: ImageSourceSettings, root: Path, repo: str) -> None:
        super().__init__(settings, root)
        self._repo, _, revision = repo.partition("@") if not Path(repo).is_absolute() else (repo, "", "")
        self._options = {"name": settings.config, "revision": settings.revision or revision or None}
        self._shards: dict[str, tuple[str, str | None]] | None = None
        self._several_splits = False
        self._card_classes: dict[str, list[str]] = {}
        self.label = ":".join(filter(None, [self.label, settings.config, settings.split]))

    def files(self) -> list[File]:
        splits = self._data_files()
        # Classes are named by the card, or numbered by the folders of every split, also of those that are not read.
        card = f":{json_digest(self._card_classes)[:8]}" if self._card_classes else ""
        folders = sorted({posixpath.dirname(self._name(url)) for urls in splits.values() for url in urls})
        splits = self._chosen(splits)
        self._shards, self._several_splits, found = {}, len(splits) > 1, []
        for split, urls in splits.items():
            stamps = self._stamps(urls)
            if all(suffix(url) in _SHARD_SUFFIXES for url in urls):
                for url in urls:
                    self._shards[self._name(url)] = split, url
                    found.append(File(self._name(url), stamps[url] + card))
            else:
                self._shards[split] = split, None
                found.append(File(split, json_digest([(self._name(url), stamps[url]) for url in urls], folders) + card))
        return found

    def locate(self, name: str) -> str:
        if stands_for_secret_url(name):
            return super().locate(name)
        return name if is_url(name) or Path(name).is_absolute() else f"{self.label}/{name}"

    def is_container(self, name: str) -> bool:
        return name in self._known_shards()

    @property
    def is_folder(self) -> bool:
        return False

    def caption_files(self, images: Collection[str], listed: Iterable[File]) -> dict[str, File]:
        return {}  # its captions are in its rows

    def count(self, name: str) -> int:
        url = self._known_shards()[name][1]
        return count_rows(url) if url else sum(1 for _ in self.rows(name))

    def rows(self, name: str, wanted: WantedRows | None = None) -> Iterator[Row]:
        split, url = self._known_shards()[name]
        rows = self._split_rows(split) if url is None else CONTAINERS[suffix(url)](self._fetch(url), wanted)
        for row in rows:
            yield replace(row, values={"split": split} | row.values) if self._several_splits else row

    def class_names(self, name: str) -> dict[str, list[str]]:
        import datasets

        split, url = self._known_shards()[name]
        if url is not None:
            return (parquet.class_names(url) if suffix(url) == ".parquet" else {}) | self._card_classes
        load = partial(datasets.load_dataset, self._repo, split=split, streaming=True, **self._options)
        return _class_names(with_retries(load, self.label).features)

    def _known_shards(self) -> dict[str, tuple[str, str | None]]:
        if self._shards is None:
            self.files()
        return self._shards or {}

    def _name(self, url: str) -> str:
        match = _HUB_FILE.fullmatch(url)
        return match["name"] if match else url.removeprefix(self._repo).lstrip("/")

    def _data_files(self) -> dict[str, list[str]]:
        try:
            import datasets
        except ImportError:
            raise InputError(f"'{self.label}' needs the 'datasets' package. Install it.") from None

        def resolve() -> Any:
            try:
                return datasets.load_dataset_builder(self._repo, **self._options)
            except RuntimeError as error:
                if "scripts are no longer supported" not in str(error):
                    raise
                raise InputError(
                    f"'{self.label}' is built by a script, which the 'datasets' package no longer runs. Try the Hub's "
                    "own conversion with 'revision: refs/convert/parquet', or download its files and name those."
                ) from None
            except (ValueError, FileNotFoundError) as error:
                raise InputError(f"Cannot open the data set '{self.label}': {first_line(error)}") from None

        builder = with_retries(resolve, self.label)
        self._card_classes = _class_names(builder.info.features)
        splits = {str(split): list(urls) for split, urls in (builder.config.data_files or {}).items()}
        if not splits:
            raise InputError(f"Cannot list the files of '{self.label}'. Check its name and the network.")
        return splits

    def _chosen(self, splits: dict[str, list[str]]) -> dict[str, list[str]]:
        if (split := self.settings.split) and split not in splits:
            raise InputError(f"'{self.settings.path}' has no split '{split}'. {did_you_mean(split, splits)}")
        return {split: splits[split]} if split else splits

    def _stamps(self, urls: list[str]) -> dict[str, str]:
        """By each file's own hash and not by the commit, so that a new shard costs only itself."""
        match = _HUB_FILE.fullmatch(urls[0])
        if match is None:
            return {url: stamp_of(url.rpartition("::")[2]) for url in urls}
        repository = ImageSourceSettings(path=f"hf://datasets/{match['repo']}@{match['revision']}")
        stamps = dict(ImageSource(repository, Path()).files())
        return {url: stamps.get(self._name(url), match["revision"]) for url in urls}

    def _fetch(self, url: str) -> str:
        match = _HUB_FILE.fullmatch(url)
        if self.settings.streaming or match is None:
            return url
        from huggingface_hub import hf_hub_download

        return with_retries(
            lambda: hf_hub_download(match["repo"], match["name"], repo_type="dataset", revision=match["revision"]), url
        )

    def _split_rows(self, split: str) -> Iterator[Row]:
        import datasets

        try:
            data = datasets.load_dataset(self._repo, split=split, streaming=self.settings.streaming, **self._options)
            stream = data if self.settings.streaming else data.to_iterable_dataset()
            if stream.features is None:
                stream = stream._resolve_features()
            for index, values in enumerate(stream.decode(False)):
                yield Row(index, {column: to_blobs(self._with_bytes(value)) for column, value in values.items()})
        except CurationError:
            raise
        except Exception as error:
            raise InputError(f"Cannot read the data set '{self.label}': {first_line(error)}") from None

    def _with_bytes(self, value: Any) -> Any:
        from datasets.utils.file_utils import xopen

        if isinstance(value, list):
            return [self._with_bytes(item) for item in value]
        if not (isinstance(value, dict) and set(value) == {"bytes", "path"} and value["bytes"] is None):
            return value

        def read() -> bytes:
            with xopen(value["path"], "rb") as file:
                return file.read()

        name = self._name(value["path"].partition("::")[0].removeprefix("zip://"))
        try:
            return Blob(with_retries(read, value["path"]), name)
        except FileNotFoundError:
            return Blob(b"", name, "the data set names this file, but does not hold it")
