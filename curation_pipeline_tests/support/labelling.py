"""Answering the Label tab's questions in a browser, once their pictures have been on screen long enough to count."""

from curation_pipeline_tests.support.servers import wait_for

STATUS = "header .save-status"


def question(page, size=1):
    """Returns the ids of the question's images, as soon as it can be answered."""

    def answerable():
        images = page.all("#question[aria-busy=false] figure", "dataset.id")
        return len(images) == size and images

    return wait_for(answerable, 60, 0.02)


def answer(page, key):
    """Answers a question about one image by key, and returns the image's id."""
    (image,) = question(page)
    page.press(key)
    return image
