"""The pipeline's steps, which Dagster calls *assets*. Each has a module of its own name, and `graph` lists them all.

An asset's module declares what it reads, and calls the package that does the work. Its function's docstring is the
description that Dagster's UI shows. It imports torch only inside that function, so that a run with nothing to do never
loads it.

- `engine`: runs any declared asset, or reuses its stored output.
- `files`, `plugins`, `learning`: parts of declarations that several assets share.
- `picture_versions`, `single_read`: work on the pixels that several assets share.
- `departed_images`: which answers about deleted images can still be learned from.
- `checks`: what warns, or stops a run, after an asset is made.
"""
