"""Starting a project: proposing its file from a folder of data, checking one without a model, and the demo.

- `proposal` is `curation init`. `contents` sorts the folder's files, and `search` goes through its tables and `shards`.
  `columns` guesses what each table holds, and `dry_run` tries that guess. `folders` takes folder names for labels, and
  `features` proposes settings for the machine. All make `entries` for the project file.
- `dagster_files` are those that `dagster dev` needs beside the project file.
- `checking` is `curation check`.
- `demo` is the built-in project, with simulated labels.
"""
