"""The export formats. Each has a module with one writer, which `export.WRITERS` names.

The formats are `folder`, `parquet`, `webdataset`, `spreadsheet` (CSV), `pairs` (Pick-a-Pic's) and `label_studio`. They
share `contents` (what is written of an image and of a row), `file_names` and `first_rows`.
"""
