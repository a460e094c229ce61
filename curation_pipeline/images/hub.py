"""Hugging Face data sets as a source of images: `hf://owner/name`.

The `datasets` library says which files make up a config and a split. Parquet and tar shards are then read by this
package's own containers, and any other layout through `datasets`.

A *shard* is one Parquet or tar file of a data set. The *card* is the data set's description on the Hub. A *stamp* is a
short text, such as a file's size and time, that changes whenever the file may have.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.downloads import reporting_downloads
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.errors import CurationError, InputError, did_you_mean, first_line
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.containers.base import Blob, Row, WantedRows, to_blobs
from curation_pipeline.images.locations import File, stamp_of, suffix
from curation_pipeline.images.remote import is_url, with_retries
from curation_pipeline.images.sources import ImageSource, count_rows
from curation_pipeline.urls import stands_for_secret_url

_SHARD_SUFFIXES = (".parquet", ".tar")
_HUB_FILE_URL = re.compile(r"hf://datasets/(?P<repo>[^@]+)@(?P<revision>[^/]+)/(?P<name>.+)")


def hub_source(settings: ImageSourceSettings, root: Path, exclude: Collection[Path]) -> ImageSource:
    """Returns the source for an `hf://` path: a data set on the Hub, a local folder laid out as one, or files in one.

    Args:
        settings: The source's entry in the project file.
        root: The project's folder, which a local path starts from.
        exclude: Folders that a listing of files must not enter.
    """
    path = settings.path.removeprefix("hf://").rstrip("/")
    local_folder = resolve_path(root, path)
    if local_folder.is_dir():
        return HubDataset(settings, root, str(local_folder.resolve()))
    repo = path.removeprefix("datasets/")
    if repo.count("/") > 1:
        return ImageSource(settings, root, exclude)  # files within a repository are a plain fsspec URL
    return HubDataset(settings, root, repo)


class _Shard(NamedTuple):
    """What one of a data set's listed files stands for. Without a `url` it is a whole split, which `datasets` reads."""

    split: str
    url: str | None


class HubDataset(ImageSource):
    """A Hugging Face data set. Its files are its Parquet or tar shards; in any other layout, a split counts as one."""

    def __init__(self, settings: ImageSourceSettings, root: Path, repo: str) -> None:
        """`repo` is `owner/name`, `owner/name@revision`, or the absolute path of a local folder."""
        super().__init__(settings, root)
        revision = ""
        if not Path(repo).is_absolute():
            repo, _, revision = repo.partition("@")
        self._repo = repo
        self._load_options = {"name": settings.config, "revision": settings.revision or revision or None}
        self.label = ":".join(part for part in (self.label, settings.config, settings.split) if part)
        # Set by `files`:
        self._shards: dict[str, _Shard] | None = None
        self._has_several_splits = False
        self._class_names_in_card: dict[str, list[str]] = {}

    def files(self) -> list[File]:
        """Returns the shards of the chosen split, or of all splits, each with a stamp that changes with its rows."""
        all_urls_by_split = self._data_files()
        # Classes are named by the card, or numbered by the folders of every split, also of those that are not read.
        card_stamp = f":{json_digest(self._class_names_in_card)[:8]}" if self._class_names_in_card else ""
        folders = sorted({posixpath.dirname(self._name_of(url)) for urls in all_urls_by_split.values() for url in urls})

        urls_by_split = self._chosen_splits(all_urls_by_split)
        self._has_several_splits = len(urls_by_split) > 1
        self._shards = {}
        files = []
        for split, urls in urls_by_split.items():
            stamp_by_url = self._stamps(urls)
            if all(suffix(url) in _SHARD_SUFFIXES for url in urls):
                for url in urls:
                    self._shards[self._name_of(url)] = _Shard(split, url)
                    files.append(File(self._name_of(url), stamp_by_url[url] + card_stamp))
            else:
                self._shards[split] = _Shard(split, None)
                names_and_stamps = [(self._name_of(url), stamp_by_url[url]) for url in urls]
                files.append(File(split, json_digest(names_and_stamps, folders) + card_stamp))
        return files

    def locate(self, name: str) -> str:
        """Returns the URL or absolute path of an image that a row names. For any other name, a text for messages."""
        if stands_for_secret_url(name):
            return super().locate(name)
        return name if is_url(name) or Path(name).is_absolute() else f"{self.label}/{name}"

    def is_container(self, name: str) -> bool:
        """Whether this is one of the listed files, all of which are read as rows."""
        return name in self._listed_shards()

    @property
    def is_folder(self) -> bool:
        """Never: all that is listed belongs to the data set."""
        return False

    def caption_files(self, images: Collection[str], listed: Iterable[File]) -> dict[str, File]:
        """Returns none, since a data set's captions are in its rows."""
        return {}

    def count(self, name: str) -> int:
        """Returns the number of rows of a listed file. A whole split has to be read for that."""
        url = self._listed_shards()[name].url
        return count_rows(url) if url else sum(1 for _ in self.rows(name))

    def rows(self, name: str, wanted: WantedRows | None = None) -> Iterator[Row]:
        """Yields at least the `wanted` rows of a listed file. If several splits are read, a column `split` is added."""
        split, url = self._listed_shards()[name]
        if url is None:
            rows = self._rows_through_datasets(split)
        else:
            read_rows = CONTAINERS[suffix(url)]
            rows = read_rows(self._download_unless_streaming(url), wanted)
        for row in rows:
            yield replace(row, values={"split": split} | row.values) if self._has_several_splits else row

    def class_names(self, name: str) -> dict[str, list[str]]:
        """Returns the names of the classes in each of a listed file's columns that holds classes as numbers."""
        import datasets

        split, url = self._listed_shards()[name]
        if url is None:
            load = partial(datasets.load_dataset, self._repo, split=split, streaming=True, **self._load_options)
            return _class_names(with_retries(load, self.label).features)
        names_in_file = parquet.class_names(url) if suffix(url) == ".parquet" else {}
        return names_in_file | self._class_names_in_card

    def _listed_shards(self) -> dict[str, _Shard]:
        """Returns what each listed file stands for, by its name. It lists the files first if that was not done."""
        if self._shards is None:
            self.files()
        return self._shards or {}

    def _name_of(self, url: str) -> str:
        """Returns a file's path within the data set's repository or folder."""
        match = _HUB_FILE_URL.fullmatch(url)
        return match["name"] if match else url.removeprefix(self._repo).lstrip("/")

    def _data_files(self) -> dict[str, list[str]]:
        """Returns the URLs or paths of every split's files, and keeps the class names from the data set's card."""
        builder = with_retries(self._load_builder, self.label)
        self._class_names_in_card = _class_names(builder.info.features)
        urls_by_split = {str(split): list(urls) for split, urls in (builder.config.data_files or {}).items()}
        if not urls_by_split:
            raise InputError(f"Cannot list the files of '{self.label}'. Check its name and the network.")
        return urls_by_split

    def _load_builder(self) -> Any:
        """Returns the library's description of the data set, and turns the faults that a user can mend into advice."""
        try:
            import datasets
        except ImportError:
            raise InputError(f"'{self.label}' needs the 'datasets' package. Install it.") from None
        try:
            return datasets.load_dataset_builder(self._repo, **self._load_options)
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error):
                raise
            raise InputError(
                f"'{self.label}' is built by a script, which the 'datasets' package no longer runs. Try the Hub's "
                "own conversion with 'revision: refs/convert/parquet', or download its files and name those."
            ) from None
        except (ValueError, FileNotFoundError) as error:
            raise InputError(f"Cannot open the data set '{self.label}': {first_line(error)}") from None

    def _chosen_splits(self, urls_by_split: dict[str, list[str]]) -> dict[str, list[str]]:
        """Returns only the split that the project file names, or all if it names none."""
        split = self.settings.split
        if not split:
            return urls_by_split
        if split not in urls_by_split:
            raise InputError(f"'{self.settings.path}' has no split '{split}'. {did_you_mean(split, urls_by_split)}")
        return {split: urls_by_split[split]}

    def _stamps(self, urls: list[str]) -> dict[str, str]:
        """Returns the stamp of each file, by its URL.

        It comes from the file's own hash and not from the commit, so that a commit which adds a shard does not make the
        others look changed.
        """
        match = _HUB_FILE_URL.fullmatch(urls[0])
        if match is None:
            # In `zip://a.png::/data/all.zip`, the file on disk comes last.
            return {url: stamp_of(url.rpartition("::")[2]) for url in urls}
        repository = ImageSourceSettings(path=f"hf://datasets/{match['repo']}@{match['revision']}")
        stamp_by_name = dict(ImageSource(repository, Path()).files())
        return {url: stamp_by_name.get(self._name_of(url), match["revision"]) for url in urls}

    def _download_unless_streaming(self, url: str) -> str:
        """Returns where to read a shard: at its URL, or with `streaming: false` in the Hub's local cache."""
        match = _HUB_FILE_URL.fullmatch(url)
        if self.settings.streaming or match is None:
            return url
        from huggingface_hub import hf_hub_download

        def download() -> str:
            return hf_hub_download(match["repo"], match["name"], repo_type="dataset", revision=match["revision"])

        with reporting_downloads():
            return with_retries(download, url)

    def _rows_through_datasets(self, split: str) -> Iterator[Row]:
        """Yields every row of a split as the library reads it, with its images still encoded."""
        import datasets

        try:
            streaming = self.settings.streaming
            dataset = datasets.load_dataset(self._repo, split=split, streaming=streaming, **self._load_options)
            stream = dataset if streaming else dataset.to_iterable_dataset()
            if stream.features is None:
                stream = stream._resolve_features()
            for index, values in enumerate(stream.decode(False)):
                yield Row(index, {column: to_blobs(self._read_named_files(value)) for column, value in values.items()})
        except CurationError:
            raise
        except Exception as error:
            raise InputError(f"Cannot read the data set '{self.label}': {first_line(error)}") from None

    def _read_named_files(self, value: Any) -> Any:
        """Returns a cell in which each {bytes, path} record that has only a path is replaced by that file's blob."""
        from datasets.utils.file_utils import xopen

        if isinstance(value, list):
            return [self._read_named_files(item) for item in value]
        if not (isinstance(value, dict) and set(value) == {"bytes", "path"} and value["bytes"] is None):
            return value

        def read() -> bytes:
            with xopen(value["path"], "rb") as file:
                return file.read()

        innermost_path = value["path"].partition("::")[0].removeprefix("zip://")
        name = self._name_of(innermost_path)
        try:
            return Blob(with_retries(read, value["path"]), name)
        except FileNotFoundError:
            return Blob(b"", name, "the data set names this file, but does not hold it")


def _class_names(features: Any) -> dict[str, list[str]]:
    """Returns the class names of each ClassLabel column among a data set's `Features`, which may be None."""
    from datasets import ClassLabel

    return {
        column: list(feature.names) for column, feature in (features or {}).items() if isinstance(feature, ClassLabel)
    }
