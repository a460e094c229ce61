"""The reward server on loopback, asked in the exact bytes of each trainer's client."""

import base64
import json
import pickle
import re
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import requests
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.errors import ConfigError
from curation_pipeline.serving import limits, served
from curation_pipeline_tests.serving.client import Client, server
from curation_pipeline_tests.support.projects import BIN, REPOSITORY, encoded, picture
from curation_pipeline_tests.support.servers import background, http_server, wait_for

JPEGS = [encoded(picture(seed, seed / 8), "JPEG") for seed in range(8)]
PNGS = [encoded(picture(seed, seed / 8)) for seed in range(2)]
PROMPTS = [f"a scene {number}" for number in range(8)]


@contextmanager
def held(client, monkeypatch):
    """Keeps the model waiting until the block ends. Yields the sizes of its batches."""
    reward, go, sizes = client.holder.current.reward, threading.Event(), []
    score = reward.score

    def waiting(images, *arguments, **options):
        sizes.append(len(images))
        go.wait(60)
        return score(images, *arguments, **options)

    monkeypatch.setattr(reward, "score", waiting)
    try:
        yield sizes
    finally:
        go.set()


@pytest.fixture(scope="module")
def folder(mixed):
    return mixed.project.checkpoint()


@pytest.fixture(scope="module")
def client(folder):
    with server(folder) as started:
        yield started


@pytest.fixture(scope="module")
def reward(folder):
    return load_reward(folder)


def near(values):
    return pytest.approx(list(values), abs=2e-3)


def in_base64(files):
    return [base64.b64encode(data).decode() for data in files]


def test_flow_grpo(client, reward, folder):
    """Python 3.10's default protocol, spelled out: {"images": [a, b]}."""
    files = b"".join(b"B" + len(data).to_bytes(4, "little") + data + b"\x94" for data in JPEGS[:2])
    frame = b"}\x94\x8c\x06images\x94]\x94(" + files + b"es."
    body = b"\x80\x04\x95" + len(frame).to_bytes(8, "little") + frame
    assert body == pickle.dumps({"images": JPEGS[:2]}, 4)
    status, reply, headers = client.send("/", body)
    assert (status, reply["outputs"]) == (200, near(reward.score(JPEGS[:2])))
    assert {type(score) for score in reply["outputs"]} == {float}
    assert reply["checkpoint"] == headers["x-curation-checkpoint"] == folder.name
    prompted = client.pickled(JPEGS, prompts=tuple(PROMPTS))[1]["outputs"]
    assert prompted == near(reward.score(JPEGS, PROMPTS)) != near(reward.score(JPEGS))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_verl_omni(client, reward, protocol):
    body = pickle.dumps({"images": JPEGS[:1], "prompts": PROMPTS[:1], "metadata": {"tags": [1.5, None]}}, protocol)
    status, reply, _ = client.send("/", body)
    assert (status, reply["scores"], "error" in reply) == (200, near(reward.score(JPEGS[:1], PROMPTS[:1])), False)


def test_flow_factory(client, reward):
    assert client.send("/health")[1]["status"] == "ok"
    unused = '"video": null, "condition_images": null, "condition_videos": null'
    for prefix in ("", "data:image/png;base64,"):
        first, second = (prefix + text for text in in_base64(PNGS))
        body = f'{{"prompt": ["a scene 0", "a scene 1"], "image": ["{first}", "{second}"], {unused}}}'
        status, reply, _ = client.send("/compute", body, {"Content-Type": "application/json"})
        assert (status, reply["rewards"], "error" in reply) == (200, near(reward.score(PNGS, PROMPTS[:2])), False)


def test_its_own_route_gives_every_aspect_for_a_form_or_json(client, reward):
    files = [("images", (f"{number}.png", data)) for number, data in enumerate(PNGS)]
    form = requests.post(f"{client.url}/score", {"prompts": "a scene 3"}, files=files, timeout=60).json()["results"]
    plain = client.send("/score", json.dumps({"images": in_base64(PNGS), "prompts": "a scene 3"}))[1]["results"]
    assert [result["name"] for result in form] == ["0.png", "1.png"]
    assert [result["aspects"] for result in form] == [result["aspects"] for result in plain]
    for aspect, wanted in reward.assess(PNGS, "a scene 3").items():
        for name, values in wanted._asdict().items():
            assert [result["aspects"][aspect][name] for result in form] == near(values)


def test_trainers_get_the_chosen_aspect_and_caution(folder, reward):
    with server(folder, aspect="tone", cautious=True) as client:
        assert client.pickled(JPEGS)[1]["scores"] == near(reward.score(JPEGS, aspect="tone", cautious=True))


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(client, reward, monkeypatch):
    with ThreadPoolExecutor(9) as pool, held(client, monkeypatch) as sizes:
        replies = [pool.submit(client.pickled, JPEGS[:1], prompts=PROMPTS[:1])]
        wait_for(lambda: sizes)
        replies += [pool.submit(client.pickled, [a], prompts=[b]) for a, b in zip(JPEGS[1:], PROMPTS[1:], strict=True)]
        status, reply, _ = client.pickled([JPEGS[0], JPEGS[1][:300]])
        assert (status, reply["error"][:24]) == (400, "Image 1 cannot be scored")
        wait_for(lambda: client.send("/health")[1]["queued"] == 8)
    assert [future.result()[1]["scores"][0] for future in replies] == near(reward.score(JPEGS, PROMPTS))
    assert len(sizes) < 5


def test_a_full_queue_is_refused_at_once_and_empties_again(folder, monkeypatch):
    with server(folder, queue=2) as client, ThreadPoolExecutor(1) as pool:
        assert client.pickled(JPEGS[:3])[0] == 413
        with held(client, monkeypatch) as sizes:
            first = pool.submit(client.pickled, JPEGS[:2])
            wait_for(lambda: sizes)
            status, _, headers = client.pickled(JPEGS[:1])
            assert (status, headers["retry-after"]) == (429, "1")
        assert [first.result()[0], client.pickled(JPEGS[:2])[0]] == [200, 200]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/", b"", 400, "not a whole pickle"),
        ("/", pickle.dumps({"images": JPEGS})[:-9], 400, "not a whole pickle"),
        ("/", pickle.dumps({"images": [np.zeros(3)]}), 400, "no array or other object"),
        ("/", pickle.dumps([1]), 400, "must hold a dict"),
        ("/", pickle.dumps({"images": JPEGS, "prompts": ["one"]}), 400, "8 images but 1 prompts"),
        ("/", pickle.dumps({"images": JPEGS[:1], "prompts": [3]}), 400, "must be a string"),
        ("/", pickle.dumps({"images": JPEGS[:1], "prompts": ["a" * 10_001]}), 413, "10,001 characters"),
        ("/", pickle.dumps({"images": JPEGS[:1] * 257}), 413, "257 images"),
        ("/", pickle.dumps({"images": [], "metadata": list(range(60_000))}), 413, "steps"),
        ("/", pickle.dumps({"images": [encoded(Image.new("1", (7000, 7000)))]}), 413, "7000 x 7000"),
        ("/", pickle.dumps({"images": JPEGS[:1], "prompt": "a"}), 400, "takes 'prompts', not 'prompt'"),
        ("/compute", b'{"image": [], "prompts": ["a"]}', 400, "takes 'prompt', not 'prompts'"),
        ("/compute", b"{", 400, "not JSON"),
        ("/compute", b'{"prompt": ["a"], "image": null, "video": [["x"]]}', 400, "not videos"),
        ("/score", b'{"images": [], "prompt": "a"}', 400, "no field 'prompt'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_a_4xx_that_names_the_cause(client, path, body, status, cause):
    answered_with, reply, _ = client.send(path, body)
    assert (answered_with, cause in reply["error"], "checkpoint" in reply) == (status, True, True)


def test_a_body_over_the_limit_is_refused_before_it_is_sent(client):
    assert client.send("/", b"", {"Content-Length": str(limits.MAX_REQUEST_BYTES + 1)})[0] == 413


def test_a_pickle_calls_nothing(client, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for protocol in range(6):
        assert client.send("/", pickle.dumps({"images": JPEGS[:1], "metadata": Toucher()}, protocol))[0] == 400
    assert not (tmp_path / "touched").exists()


def test_no_path_is_opened_and_no_url_fetched(client, tmp_path):
    asked = []
    (tmp_path / "a.png").write_bytes(PNGS[0])
    with http_server(lambda *request: asked.append(request)) as url:
        for text in (str(tmp_path / "a.png"), f"{url}/a.png"):
            assert client.pickled([text])[0] == client.pickled([text.encode()])[0] == 400
            assert client.send("/compute", json.dumps({"image": [text]}))[0] == 400
            assert requests.post(f"{client.url}/score", files={"images": (None, text)}, timeout=60).status_code == 400
    assert not asked


def test_who_is_let_in(client, folder, mixed):
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://page.example"}):
        assert client.send("/health", headers=headers)[0] == 403
    with pytest.raises(ConfigError, match="--no-token"):
        mixed.cli("serve", "--host", "0.0.0.0")
    with server(folder, "sécret") as other:
        assert other.send("/health")[0] == other.send("/health", headers={"Authorization": "Bearer other"})[0] == 401
        assert other.send("/health", headers={"Authorization": "Bearer sécret".encode()})[0] == 200
    with server(folder, "secret") as other:
        assert requests.get(other.url.replace("//", "//:secret@"), timeout=60).status_code == 200


def test_only_a_following_server_changes_its_checkpoint(ran, tmp_path, monkeypatch):
    monkeypatch.setattr(served, "_POLL_SECONDS", 0.05)
    rated = ran.copy_to(tmp_path / "pets")
    first = rated.project.checkpoint()
    with server(rated.root) as staying, server(rated.root, follow=True) as following:
        rated.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])
        second = rated.run("reward_checkpoint").checkpoint()
        wait_for(lambda: following.send("/health")[1]["checkpoint"] == second.name)
        for client, folder in ((staying, first), (following, second)):
            reply = client.pickled(JPEGS)[1]
            assert (reply["checkpoint"], reply["scores"]) == (folder.name, load_reward(folder).score(JPEGS).tolist())
    with pytest.raises(ConfigError, match="--follow needs a project"):
        rated.cli("serve", "--checkpoint", first, "--follow")


def test_the_command_serves_the_cautious_score(ran, tmp_path):
    images = [*JPEGS, encoded(Image.new("RGB", (48, 48), "blue"))]
    with background([BIN / "curation", "serve", "--port", "0"], log := tmp_path / "log", env=ran.environment()):
        port = int(wait_for(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", log.read_text()))[1])
        reply = Client(port, None).pickled(images)[1]
    reward = load_reward(ran.project.checkpoint())
    assert reply["cautious"] is True
    assert reply["outputs"] == near(reward.score(images, cautious=True)) != near(reward.score(images))


@pytest.mark.parametrize(("flag", "score"), [("--plain", "plain"), ("--cautious", "cautious")])
def test_a_flag_chooses_the_score(ran, monkeypatch, flag, score):
    started = []
    monkeypatch.setattr(
        "curation_pipeline.serving.server.run_server", lambda _, holder, *a, **k: started.append(holder)
    )
    assert f"Trainers get the {score} score for quality." in ran.cli("serve", "--port", "0", flag).stdout
    assert started[0].current.cautious is (score == "cautious")


@pytest.mark.slow
def test_a_checkpoint_with_no_cautious_score_is_served_plain(tmp_path):
    with tarfile.open(REPOSITORY / "curation_pipeline_tests/released/format-1.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    with server(tmp_path, cautious=None) as client:
        reply, current = client.pickled(JPEGS)[1], client.holder.current
    assert (reply["cautious"], reply["scores"]) == (False, near(current.reward.score(JPEGS)))
    assert "has no cautious one" in current.what_trainers_get
    with pytest.raises(ConfigError, match="must be retrained"):
        served.RewardHolder(tmp_path, None, cautious=True, device="cpu", batch_size=16)
