"""The JSON that the page may send to each route, by the same groups as `api`. Anything else is refused."""
