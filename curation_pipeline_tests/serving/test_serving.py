"""The reward server on loopback, asked in the exact bytes of each trainer's client."""

import base64
import http.client
import json
import pickle
import re
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.network import open_listener
from curation_pipeline.serving import limits, served
from curation_pipeline.serving.access import server_access
from curation_pipeline.serving.plain_pickle import load_plain
from curation_pipeline.serving.server import build_server, run_server
from curation_pipeline_tests.support.projects import BIN, REPOSITORY, Sandbox, encoded, picture
from curation_pipeline_tests.support.servers import background, http_server, wait_for
from curation_pipeline_tests.training.promotion.test_promotion import nudge

JPEGS = [encoded(picture(seed, seed / 8), "JPEG") for seed in range(8)]
PNGS = [encoded(picture(seed, seed / 8)) for seed in range(2)]
PROMPTS = [f"a scene {number}" for number in range(8)]


class Client:
    def __init__(self, port, serving):
        self.port, self.serving, self.url = port, serving, f"http://127.0.0.1:{port}"

    def send(self, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            is_json = reply.headers["content-type"] == "application/json"
            return reply.status, (json.loads if is_json else pickle.loads)(reply.read()), reply.headers

    def pickled(self, images, **more):
        return self.send("/", pickle.dumps({"images": images, **more}))


@contextmanager
def server(source, token=None, queue=64, follow=False, aspect=None, cautious=False):
    serving = served.RewardHolder(source, aspect, cautious=cautious, device="cpu", batch_size=16)
    with open_listener("127.0.0.1", 0) as listener:
        running = build_server(serving, server_access("127.0.0.1", token), queue)
        thread = threading.Thread(target=run_server, args=[running, serving, listener], kwargs={"follow": follow})
        thread.start()
        try:
            yield Client(listener.getsockname()[1], serving)
        finally:
            running.should_exit = True
            thread.join()


@contextmanager
def held(client, monkeypatch):
    """Keeps the model waiting until the block ends. Yields the sizes of its batches."""
    reward, go, sizes = client.serving.current.reward, threading.Event(), []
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
def folder(tmp_path_factory, clip):
    box = Sandbox(tmp_path_factory.mktemp("served"), clip).with_images(10).with_feedback("rating", "class")
    return box.run("reward_checkpoint").checkpoint()


@pytest.fixture(scope="module")
def client(folder):
    with server(folder) as own:
        yield own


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
    assert [own["name"] for own in form] == ["0.png", "1.png"]
    assert [own["aspects"] for own in form] == [own["aspects"] for own in plain]
    for aspect, wanted in reward.assess(PNGS, "a scene 3").items():
        for name, values in wanted._asdict().items():
            assert [own["aspects"][aspect][name] for own in form] == near(values)


def test_trainers_get_the_chosen_aspect_and_caution(folder, reward):
    with server(folder, aspect="tone", cautious=True) as own:
        assert own.pickled(JPEGS)[1]["scores"] == near(reward.score(JPEGS, aspect="tone", cautious=True))


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(client, reward, monkeypatch):
    with ThreadPoolExecutor(9) as pool, held(client, monkeypatch) as sizes:
        replies = [pool.submit(client.pickled, JPEGS[:1], prompts=PROMPTS[:1])]
        wait_for(lambda: sizes)
        replies += [pool.submit(client.pickled, [a], prompts=[b]) for a, b in zip(JPEGS[1:], PROMPTS[1:], strict=True)]
        status, reply, _ = client.pickled([JPEGS[0], JPEGS[1][:300]])
        assert (status, reply["error"][:24]) == (400, "Image 1 cannot be scored")
        wait_for(lambda: client.send("/health")[1]["queued"] == 8)
    assert [own.result()[1]["scores"][0] for own in replies] == near(reward.score(JPEGS, PROMPTS))
    assert len(sizes) < 5


def test_a_full_queue_is_refused_at_once_and_empties_again(folder, monkeypatch):
    with server(folder, queue=2) as own, ThreadPoolExecutor(1) as pool:
        assert own.pickled(JPEGS[:3])[0] == 413
        with held(own, monkeypatch) as sizes:
            first = pool.submit(own.pickled, JPEGS[:2])
            wait_for(lambda: sizes)
            status, _, headers = own.pickled(JPEGS[:1])
            assert (status, headers["retry-after"]) == (429, "1")
        assert [first.result()[0], own.pickled(JPEGS[:2])[0]] == [200, 200]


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
    found, reply, _ = client.send(path, body)
    assert (found, cause in reply["error"], "checkpoint" in reply) == (status, True, True)


def test_a_body_over_the_limit_is_refused_before_it_is_sent(client):
    assert client.send("/", b"", {"Content-Length": str(limits.MAX_REQUEST_BYTES + 1)})[0] == 413


def test_a_pickle_calls_nothing(client, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for protocol in range(6):
        assert client.send("/", pickle.dumps({"images": JPEGS[:1], "metadata": Toucher()}, protocol))[0] == 400
    assert not (tmp_path / "touched").exists()


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()


@given(st.recursive(_LEAVES, lambda own: st.lists(own) | st.dictionaries(st.text(), own)), st.integers(3, 5))
def test_plain_data_reads_as_pickle_reads_it(value, protocol):
    assert load_plain(pickle.dumps(value, protocol)) == value


def test_no_path_is_opened_and_no_url_fetched(client, tmp_path):
    asked = []
    (tmp_path / "a.png").write_bytes(PNGS[0])
    with http_server(lambda *request: asked.append(request)) as url:
        for text in (str(tmp_path / "a.png"), f"{url}/a.png"):
            assert client.pickled([text])[0] == client.pickled([text.encode()])[0] == 400
            assert client.send("/compute", json.dumps({"image": [text]}))[0] == 400
            assert requests.post(f"{client.url}/score", files={"images": (None, text)}, timeout=60).status_code == 400
    assert not asked


def test_who_is_let_in(client, folder, ran):
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://page.example"}):
        assert client.send("/health", headers=headers)[0] == 403
    with pytest.raises(ConfigError, match="--no-token"):
        ran.cli("serve", "--host", "0.0.0.0")
    with server(folder, "sécret") as own:
        assert own.send("/health")[0] == own.send("/health", headers={"Authorization": "Bearer other"})[0] == 401
        assert own.send("/health", headers={"Authorization": "Bearer sécret".encode()})[0] == 200
    with server(folder, "secret") as own:
        assert requests.get(own.url.replace("//", "//:secret@"), timeout=60).status_code == 200


def test_only_a_following_server_changes_its_checkpoint(rated, monkeypatch):
    monkeypatch.setattr(served, "_POLL_SECONDS", 0.05)
    first = rated.run("reward_checkpoint").checkpoint()
    with server(rated.root) as staying, server(rated.root, follow=True) as following:
        nudge(rated)
        second = rated.run("reward_checkpoint").checkpoint()
        wait_for(lambda: following.send("/health")[1]["checkpoint"] == second.name)
        for own, folder in ((staying, first), (following, second)):
            reply = own.pickled(JPEGS)[1]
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
        "curation_pipeline.serving.server.run_server", lambda _, serving, *a, **k: started.append(serving)
    )
    assert f"Trainers get the {score} score for quality." in ran.cli("serve", "--port", "0", flag).stdout
    assert started[0].current.cautious is (score == "cautious")


def test_a_checkpoint_with_no_cautious_score_is_served_plain(tmp_path):
    with tarfile.open(REPOSITORY / "curation_pipeline_tests/released/format-1.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    with server(tmp_path, cautious=None) as own:
        reply, current = own.pickled(JPEGS)[1], own.serving.current
    assert (reply["cautious"], reply["scores"]) == (False, near(current.reward.score(JPEGS)))
    assert "has no cautious one" in current.what_trainers_get
    with pytest.raises(ConfigError, match="must be retrained"):
        served.RewardHolder(tmp_path, None, cautious=True, device="cpu", batch_size=16)
