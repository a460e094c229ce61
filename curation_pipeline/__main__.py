"""`python -m curation_pipeline`, which is the same as the command `curation`."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the current folder, which `python -m` puts first and which may hold anybody's files

from curation_pipeline.cli import main

main()
