"""What the commands that do little load, each in a process of its own."""

import shutil
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from curation_pipeline import load_reward
from curation_pipeline_tests.support import encoders, servers

pytestmark = pytest.mark.slow

COMMIT = "1" * 40


def output_and_imports(box, *arguments, **environment):
    """Runs the `curation` command, and returns what it printed and the modules that it imported."""
    result = box.command([sys.executable, "-X", "importtime", "-m", "curation_pipeline", *arguments], **environment)
    assert result.returncode == 0, result.stderr[-2000:]
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time")]
    return result.stdout, {line.rpartition("|")[2].strip() for line in lines}


def test_status_imports_none_of_the_slow_libraries(ran):
    output, imported = output_and_imports(ran, "status")
    assert "up to date" in output
    assert "pyarrow" in imported
    assert imported & {"torch", "dagster", "pandas", "scipy", "matplotlib", "chardet"} == set()


def test_scoring_with_a_downloaded_siglip_needs_neither_transformers_models_nor_the_hub(rated, tmp_path, monkeypatch):
    hub_cache = tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
    encoders.transformers_siglip(hub_cache / "models--us--siglip" / "snapshots" / COMMIT, blocks=1)
    checkpoint = rated.set(encoder=f"hf:us/siglip@{COMMIT}").run("reward_checkpoint").checkpoint()
    image = str(shutil.copy(rated.photos / "s0_0.png", tmp_path))  # without its caption, which would be its prompt
    expected_score = load_reward(checkpoint).score(image, "a photo")[0]
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with servers.http_server(Hub) as address:
        online = {"HF_HUB_CACHE": str(hub_cache), "HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0"}
        _, imported = output_and_imports(rated, "score", image, **online)
        assert "torch" in imported
        assert imported & {"transformers", "torchvision", "torch._dynamo", "timm", "open_clip", "dagster"} == set()

        output, imported = output_and_imports(rated, "score", image, "--prompt", "a photo", **online)
        assert "transformers" in imported  # for its tokenizer
        assert imported & {"torchvision", "torch._dynamo"} == set()
    assert float(output.splitlines()[1].split(",")[3]) == pytest.approx(expected_score, abs=1e-3)
    assert requests == []
