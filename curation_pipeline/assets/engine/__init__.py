"""Runs any declared asset, and reuses its stored output when nothing that it reads has changed.

It knows no particular asset, and does not import Dagster.

- `declaration`: how an asset says what it reads.
- `versions`, `opened_files`: a hash of each thing that it reads. Together these are the asset's cache key.
- `step`: materializes one asset, within a `run` and with a `context`.
- `stores`: writes an asset's value to the work folder, and loads it again.
- `staleness`: tells which assets are out of date, without running any.
"""
