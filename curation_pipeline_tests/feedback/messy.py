"""Seeded projects whose images, feedback and settings hold every sort of oddity, and changes to them."""

import csv
import io
import json
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from curation_pipeline_tests.support.projects import encoded, picture

FILES = [f"{n}.png" for n in range(12)] + [
    "a/x.png",
    "b/x.png",
    "a/Y.png",
    "b/y.png",
    "007.png",
    "café.png",
    "a/b/z.png",
]
FILES += [f"d{n}/0.png" for n in range(5)] + ["two words.png", "v1.2.png", ".dot.png"]
LATER = ["later.png", "c/3.png", "c/later.jpg", "5.jpg", "unused.png"]
ODD_NAMES = [
    *(
        "",
        " ",
        "later.png",
        "later",
        "x.png",
        "y.png",
        "Y.PNG",
        "a\\x.png",
        "./1.png",
        "photos/2.png",
        "/old/photos/4.png",
    ),
    *(
        "../photos/a/x.png",
        "b/z.png",
        "b/z",
        "q/z.png",
        "7",
        "0007",
        "5",
        "cafe\u0301.png",
        "two\u00a0words.png",
        " 3.png ",
    ),
    *(
        "v1.2",
        "v1",
        ".dot",
        "broken.png",
        "copy.png",
        "in/t1.png",
        "t2",
        "all.tar/in/t0.png",
        'no "such".png',
        "a//x.png",
    ),
]
CELLS = {
    "winner": (["a", "b"], ["tie", "Left", "", "1", "1.png", "2.png"]),
    "p_a": (["0.25", "1", "0"], ["", "1,5", "0,5", "-0.0", "x"]),
    "rating": (["1", "2", "3", "4", "5"], ["", "4,5", "1,234", "999", "NA", "2.50"]),
    "class": (["cat", "dog"], ["", "0", "Cat", "bird"]),
    "mask": (["m0.png", "m1.png"], ["", "m2.png", "wide.png"]),
    "rank": (["1", "2", "3"], ["", "x"]),
    "rater": (["ann", "bo", "cy", "dé"], ["", " bo", "007"]),
    "prompt": (["", "p1", "p2", "p3", "p4"], ['a "b", c\nd', "très\\", "\x7f", "😀"]),
    "group": (["g1", "g2", "g3"], ["", " g1 "]),
    "split": (["train", "train", "train", ""], ["test", "Validation_unique", "later"]),
    "weight": (["1", "2"], ["", "-1", "x", "0,5"]),
    "task": (["keep"], ["KEEP", "skip", ""]),
    "record": (["r"], [""]),
}
LAYOUTS = [
    ("pair", ["image_a", "image_b", "winner"]),
    ("pair", ["image_a", "image_b", "p_a"]),
    ("rating", ["image", "rating"]),
    ("class", ["image", "class"]),
    ("mask", ["image", "mask"]),
    ("choice", ["images", "winner"]),
    ("ranking", ["group", "image", "rank"]),
]


class MessyProject:
    def __init__(self, root, seed):
        self.root, self.rng, self._tables = root, random.Random(seed), {}
        self.settings = {"images": ["photos"], "feedback": []}
        for number, name in enumerate(FILES):
            self._write(f"photos/{name}", encoded(picture(number, size=(8, 8))))
        for name in self.rng.sample(FILES[:12], 4):
            self._caption(name)
        self._write("photos/broken.png", b"not a picture")
        self._write("photos/copy.png", (root / "photos/1.png").read_bytes())
        self._write_tar(3)
        for name, size in {"m0.png": (8, 8), "m1.png": (16, 16), "wide.png": (16, 4)}.items():
            self._write(name, encoded(picture(0, size=size)))
        self._write("classes.txt", b"cat\ndog\n")
        for number in range(self.rng.randint(1, 3)):
            self._add_entry(number)
        if self.rng.random() < 0.2:
            self.settings["feedback"].append({"format": self.rng.choice(["folders", "quality_tags"]), "aspect": "own"})
        self._save()

    def change(self, judgements):
        """Makes one random change. Decisions are about some of the `judgements`."""
        rng, what = self.rng, self.rng.randrange(9)
        if what < 2:
            self._write(f"photos/{rng.choice(LATER)}", encoded(picture(rng.randrange(100, 200), size=(8, 8))))
        elif what == 2:
            self._caption(rng.choice(FILES[:12]))
        elif what == 3:
            self._write_table(rng.choice(list(self._tables)), more=3)
        elif what == 4:
            self._write(rng.choice(["m0.png", "m2.png"]), encoded(picture(1, size=rng.choice([(4, 4), (4, 16)]))))
            self._write("classes.txt", rng.choice([b"dog\ncat\n", b"cat\nbird\n"]))
        elif what == 5:
            self._write(f"photos/{rng.choice(FILES[:12])}", encoded(picture(rng.randrange(99), size=(16, 4))))
            self._write_tar(rng.randint(1, 4))
        elif what == 6:
            (self.root / "photos" / rng.choice(FILES)).unlink(missing_ok=True)
        elif what == 7:
            self.settings["split"] = {"val": rng.choice([0, 0.45]), "test": rng.choice([0.02, 0.5])}
            rng.choice(self.settings["feedback"])["ratio"] = rng.choice([0, 1])
            self._save()
        else:
            self._decide(rng.sample(judgements, min(8, len(judgements))))

    def _decide(self, judgements):
        fixes, decisions = {"pair": "b", "rating": "2", "class": "dog"}, []
        for row in judgements:
            action = self.rng.choice(["keep", "drop", "fix" if row["kind"] in fixes else "drop"])
            seen = {"sample_id": row["sample_id"], "was": self.rng.choice([row["label"], None, "other"])}
            decisions.append(seen | {"action": action, "label": fixes.get(row["kind"])})
        self._write("decisions.json", json.dumps({"decisions": decisions}).encode())
        self.settings["review"] = {"decisions": "decisions.json"}
        self._save()

    def _add_entry(self, number):
        rng, (kind, columns) = self.rng, self.rng.choice(LAYOUTS)
        optional = ["rater", "rater", "prompt", "group", "split", "weight", "task", "record"]
        columns = list(dict.fromkeys([*columns, *rng.sample(optional, rng.randint(0, 5))]))
        suffix = rng.choice(["csv", "csv", "csv", "parquet", "parquet", "jsonl"])
        entry = {"kind": kind, "path": f"f{number}_*.{suffix}", "aspect": rng.choice([kind, f"own {number}"])}
        for part in range(rng.randint(1, 2)):
            name = f"f{number}_{part}.{suffix}"
            self._tables[name] = columns, [], rng.random()
            self._write_table(name, more=rng.choice([4, 30, 150]))
        choices = {
            "where": ({"Task": "keep"}, "task" in columns),
            "exclude_raters": (rng.choice(["unreliable", ["bo"]]), "rater" in columns),
            "class_map": ("classes.txt", kind == "class"),
            "scores": ({"cat": 0, "dog": 1, "fish": 2}, kind == "class"),
            "range": ([1, 4], kind == "rating"),
        }
        entry |= {key: value for key, (value, fits) in choices.items() if fits and rng.random() < 0.5}
        self.settings["feedback"].append(entry)

    def _cell(self, column):
        rng = self.rng
        if column == "images":
            return json.dumps([self._cell("image") for _ in range(rng.randint(1, 3))])
        usual, odd = CELLS.get(column, (FILES, ODD_NAMES))
        return rng.choice(odd if rng.random() < 0.2 else usual)

    def _write_table(self, name, more):
        columns, rows, style = self._tables[name]
        for _ in range(more):
            rows.append(self.rng.choice(rows) if rows and self.rng.random() < 0.1 else list(map(self._cell, columns)))
        if name.endswith(".csv"):
            self._write(name, _delimited(columns, rows, random.Random(style)))
        elif name.endswith(".jsonl"):
            self._write(
                name, "\n".join([*(json.dumps(dict(zip(columns, r, strict=True))) for r in rows), "{"]).encode()
            )
        else:
            rng = random.Random(style)
            typed = [_typed(column, cells, rng) for column, cells in zip(columns, zip(*rows, strict=True), strict=True)]
            pq.write_table(pa.table(typed, columns), self.root / name, row_group_size=40)

    def _write_tar(self, count):
        members = {f"in/t{n}.png": encoded(picture(50 + n, size=(8, 8))) for n in range(count)} | {"in/t0.txt": b"p1"}
        with tarfile.open(self.root / "photos/all.tar", "w") as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))

    def _caption(self, name):
        self._write(f"photos/{name[:-4]}.txt", self.rng.choice([b"p1", b"a cat, best quality", b"a dog", b""]))

    def _save(self):
        self._write("curation.yaml", yaml.safe_dump(self.settings).encode())

    def _write(self, name, data):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(data)


def _delimited(columns, rows, rng):
    header, text = [*columns, *rng.choice([[], [""], ["note", "note"]])], io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice(",,;\t"), lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerows([*rng.choice([[], [["A title"], []]]), header])
    for row in rows:
        full = [*row, *"xy"][: len(header)]
        odd = [[[], full], [header, full], [full[:-1]], [full[:1]], [[*full, "more"]], [[*full, " "]], [[" ", ""]]]
        writer.writerows(rng.choice(odd) if rng.random() < 0.1 else [full])
    return (text.getvalue() + rng.choice(["", "", '"a stray quote'])).encode(rng.choice(["utf-8", "utf-16"]))


def _typed(column, cells, rng):
    def number(cell):
        try:
            return float(cell)
        except ValueError:
            return None if not cell else float("nan")

    if column in ("rating", "p_a", "weight") and rng.random() < 0.7:
        return pa.array(map(number, cells), rng.choice([pa.float32(), pa.float64()]))
    if column == "images" and rng.random() < 0.7:
        return pa.array(map(json.loads, cells), pa.list_(pa.string()))
    if column == "rater" and rng.random() < 0.3:
        return pa.array([len(cell) or None for cell in cells], pa.int16())
    texts = pa.array([cell or None for cell in cells], rng.choice([pa.string(), pa.large_string()]))
    return texts.dictionary_encode() if rng.random() < 0.3 else texts
