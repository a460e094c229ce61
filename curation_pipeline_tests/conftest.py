import gc
import os
import pickle

# Before any import reads them. Nothing in the tests may reach beyond this machine.
os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    ORT_DISABLE_TELEMETRY="1",
    SE_OFFLINE="true",
    SE_AVOID_STATS="true",
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
)
for name in ("CURATION_PROJECT", "DAGSTER_HOME", "RAY_ADDRESS"):
    os.environ.pop(name, None)

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from curation_pipeline.core.registry import REGISTERED_PLUGINS
from curation_pipeline_tests.support import browsers, encoders, projects, servers

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# torch and transformers leave millions of objects, which the default threshold has the collector walk again and again.
gc.set_threshold(50_000)

_SLOW_FIXTURES = {"ran", "mixed", "browser", "s3_endpoint"}


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("firefox_too"):
        metafunc.parametrize("browser", browsers.START_BY_NAME, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marks
def pytest_collection_modifyitems(items):
    for test in items:
        if _SLOW_FIXTURES.intersection(test.fixturenames):
            test.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _datasets_cache(tmp_path_factory):
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Where the code that has been allowed is remembered, and where slow hashes are."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    REGISTERED_PLUGINS.clear()


def _once_for_all_workers(tmp_path_factory, name, build):
    """Returns `build(folder)`. Of pytest-xdist's worker processes, only the first that asks calls it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    result_file = shared / f"{name}.pickle"
    with FileLock(shared / f"{name}.lock"):
        if not result_file.exists():
            result_file.write_bytes(pickle.dumps(build(tmp_path_factory.mktemp(name))))
    return pickle.loads(result_file.read_bytes())


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """A tiny encoder with a text tower."""
    return _once_for_all_workers(tmp_path_factory, "clip", encoders.transformers_clip)


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    """A tiny encoder that a new process loads quickly."""
    return encoders.timm_model(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture
def rated(tmp_path, resnet):
    """A project of 60 rated images, not yet run."""
    return projects.Sandbox(tmp_path / "pets", resnet).with_images(15).with_feedback("rating")


@pytest.fixture(scope="session")
def ran(tmp_path_factory, resnet):
    """`rated`, after a run. Tests must not change it."""
    box = projects.Sandbox(tmp_path_factory.mktemp("ran") / "pets", resnet).with_images(15).with_feedback("rating")
    box.run()
    return box


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, clip):
    """A finished project with every kind of feedback. Tests must not change it."""

    def build(folder):
        box = projects.Sandbox(folder / "mixed", clip).with_images(30, unlabelled=3)
        box.with_feedback(*projects.ALL_KINDS, wrong_every=12).set(label_next={"budget": 5}, flip=True).materialize()
        return box

    return _once_for_all_workers(tmp_path_factory, "mixed", build)


@pytest.fixture(scope="session")
def s3_endpoint():
    yield from servers.s3()


@pytest.fixture(scope="session")
def _started_browsers():
    """Starting a browser takes seconds, so the tests share one of each kind. They are kept here by name."""
    started = {}
    yield started
    for browser in started.values():
        browser.quit()


@pytest.fixture
def browser(request, _started_browsers, tmp_path):
    """A new tab, which downloads to `tmp_path / "downloads"`. It is Chromium's, and with `firefox_too` each one's."""
    name = getattr(request, "param", "chromium")
    if name not in _started_browsers:
        _started_browsers[name] = browsers.START_BY_NAME[name]()
    with browsers.new_tab(_started_browsers[name], tmp_path / "downloads"):
        yield _started_browsers[name]
