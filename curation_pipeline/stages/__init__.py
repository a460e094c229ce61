"""Released import paths, whose names now live in `assets`, `engine` and the packages below them."""
