"""Small simulated label files, and the entries that are expected for them."""

NAMES = [f"photos/p{number}.png" for number in range(6)]


def rows(header, row):
    """Returns a CSV file's text: the header, if there is one, and `row(n)` for each of the six images."""
    return "".join(f"{line}\n" for line in [*filter(None, [header]), *map(row, range(6))])


def rating(**columns):
    return {"kind": "rating", "columns": columns}


def pair(**columns):
    return {"kind": "pair", "columns": columns}
