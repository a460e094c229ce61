"""Images that feedback names by a URL are the files that were downloaded from it."""

import pytest

from curation_pipeline_tests.feedback.folder import Folder

HOST = "https://media.example.com"


def found(root, files, urls):
    """For each URL, its file or the reason why it has none."""
    folder = Folder(root, *files).write("a.json", [{"image": url, "rating": 1} for url in urls])
    return [row["reason"] or row["paths"][0] for row in folder.read({"kind": "rating", "path": "a.json"})]


def test_a_crowd_platforms_results(tmp_path):
    lines = [f"H{n},1,W{n % 2},{HOST}/media/{n}.png,{n + 2}" for n in range(3)]
    (tmp_path / "batch.csv").write_text("\n".join(["HITId,MaxAssignments,WorkerId,Input.url,Answer.score", *lines]))
    columns = {"image": "Input.url", "rating": "Answer.score", "rater": "WorkerId"}
    rows = Folder(tmp_path, "0.png", "1.png", "2.png").read({"kind": "rating", "path": "batch.csv", "columns": columns})
    assert [(row["paths"], row["label"], row["rater"]) for row in rows] == [
        (["0.png"], "2", "W0"),
        (["1.png"], "3", "W1"),
        (["2.png"], "4", "W0"),
    ]


def test_the_ways_in_which_a_url_holds_a_name(tmp_path):
    files = {
        f"{HOST}/m/a.png?download=true#top": "a.png",
        f"{HOST}/m/a.png?X-Amz-Credential=a/b/c&X-Amz-Signature=1": "a.png",
        "http://user:word@MEDIA.example.com/m/a.png?X-Amz-Signature=2": "a.png",
        f"{HOST}/m/caf%C3%A9%20noir.png": "cafe\N{COMBINING ACUTE ACCENT} noir.png",
        f"{HOST}/m/kept%20encoded.png": "kept%20encoded.png",
        f"{HOST}/m/two+words.png": "two words.png",
        f"{HOST}/m/c++.png": "c++.png",
        f"{HOST}/o/set%2Fb.png?alt=media": "b.png",
        f"{HOST}/get.php?file=c.png&key=1": "c.png",
        f"{HOST}/photo/4711": "4711.png",
        f"{HOST}/m/D.PNG": "d.png",
        f"{HOST}/m/E.png": "E.png",
        f"{HOST}/m/e.png": "e.png",
        "//media.example.com/m/f.png": "batch/f.png",
        "s3://bucket/m/no #1.png": "no #1.png",
        f"{HOST}/cats/0.png": "cats/0.png",
        f"{HOST}/dogs/0.png?w=64": "dogs/0.png",
    }
    assert found(tmp_path, dict.fromkeys(files.values()), files) == list(files.values())


@pytest.mark.parametrize(
    ("files", "urls", "expected"),
    [
        (["a/0.png", "b/0.png"], ["/m/0.png"], ["matches 2 different files"]),
        (["0.png"], ["/a/0.png", "/b/0.png"], ["both lead to the file '0.png'"] * 2),
        (["0.png"], ["/a/photos/0.png", "/b/photos/0.png"], ["both lead to"] * 2),
        (["0.png"], ["/0.png?id=1", "/0.png?id=2"], ["the same URL with another query"] * 2),
        (["a/0.png"], ["/a/0.png", "/b/0.png"], [None, "both lead to"]),
        (["cats/1.png", "dogs/0.png"], ["/cats/0.png"], ["no image is named"]),
        (["0.png"], ["/0.jpg", "", "/?a=1", "[/"], ["Nothing is fetched"] * 4),
    ],
)
def test_a_url_that_may_be_another_file_is_rejected(tmp_path, files, urls, expected):
    for outcome, cause in zip(found(tmp_path, files, [HOST + url for url in urls]), expected, strict=True):
        assert cause in outcome if cause else outcome == files[0]


def test_a_rejected_url_is_shown_without_its_secrets(tmp_path):
    records = [{"image": "https://me:hunter2@media.example.com/gone.png?sig=hunter2", "rating": 1}]
    (row,) = Folder(tmp_path, "0.png").write("a.json", records).read({"kind": "rating", "path": "a.json"})
    assert row["paths"] == [f"{HOST}/gone.png"]
    assert f"'{HOST}/gone.png'" in row["reason"]
