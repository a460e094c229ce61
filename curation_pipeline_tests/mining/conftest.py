import pytest

from curation_pipeline_tests.support.projects import Sandbox


@pytest.fixture(scope="session")
def embedded(tmp_path_factory, resnet):
    """Returns a function that gives a new project of so many scenes, whose images are already scanned and embedded."""
    originals = {}

    def new_project(scenes):
        if scenes not in originals:
            originals[scenes] = Sandbox(tmp_path_factory.mktemp("embedded"), resnet).with_images(scenes)
            originals[scenes].with_feedback("rating").run("prompt_embeddings")
        return originals[scenes].copy_to(tmp_path_factory.mktemp("copy") / "pets")

    return new_project
