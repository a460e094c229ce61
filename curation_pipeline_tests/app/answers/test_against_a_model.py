"""Random changes, undos, restarts and repeated requests, against a model that is two dicts."""

import copy
import itertools
import random
from dataclasses import dataclass, field

import pytest

from curation_pipeline.feedback.picks import read_picks
from curation_pipeline_tests.app.answers.reading import used_by_pipeline
from curation_pipeline_tests.support.routes import Routes

NAMES = {"aspect": ["taste", "._x", "Ж" * 80], "rater": ["ann", "bob", "zoë"]}
PLACE_IN_KEY = {"aspect": 0, "rater": 2}


@dataclass
class Model:
    """`answers` has the label by aspect, way, rater and images, oldest first. `picks` has the flag by image."""

    answers: dict = field(default_factory=dict)
    picks: dict = field(default_factory=dict)

    def give(self, key, label):
        self.answers.pop(key, None)
        if label:
            self.answers[key] = str(label)

    def rename(self, kind, old, new):
        place = PLACE_IN_KEY[kind]
        answers, self.answers = self.answers, {}
        for key, label in answers.items():
            if key[place] != old:
                self.give(key, label)
            elif new:
                self.give((*key[:place], new, *key[place + 1 :]), label)


def random_change(rng, app, model, ids):
    """Makes a change to the model, and returns the route and the request that should make it in the app."""
    aspect, rater = rng.choice(NAMES["aspect"]), rng.choice(NAMES["rater"])
    app.ask("use_name", kind="aspect", name=aspect)
    app.ask("use_name", kind="rater", name=rater)
    body = {"aspect": aspect, "rater": rater}
    images = rng.sample(ids, 2)
    in_aspect = [key for key in model.answers if key[0] == aspect]
    route = rng.choice(["answer", "answer", "rate", "rate", "flag", *(["take_back", "rename"] if in_aspect else [])])
    if route == "answer":
        winner = rng.choice(["a", "b", "tie"])
        model.give((aspect, "pairs", rater, *sorted(images)), winner)
        return route, body | {"way": "pairs", "images": images, "answer": winner}
    if route == "rate":
        stars = rng.randrange(6)
        for image in images:
            model.give((aspect, "stars", rater, image), stars)
        return route, body | {"images": images, "stars": stars}
    if route == "flag":
        flag = rng.choice(["pick", "reject", None])
        model.picks = {image: value for image, value in (model.picks | dict.fromkeys(images, flag)).items() if value}
        return route, body | {"images": images, "flag": flag}
    if route == "take_back":
        last = rng.randint(1, 3)
        for key in in_aspect[-last:]:
            model.give(key, None)
        return route, body | {"last": last}
    kind = rng.choice(list(NAMES))
    old = rng.choice(in_aspect)[PLACE_IN_KEY[kind]]
    new = rng.choice([name for name in [*NAMES[kind], None] if name != old])
    model.rename(kind, old, new)
    return route, body | {"kind": kind, "name": old, "new_name": new, "merge": True}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_store_agrees_with_the_model(listed, ids, seed, monkeypatch):
    rng = random.Random(seed)
    clock = itertools.count()
    monkeypatch.setattr("curation_pipeline.app.answers.lines.timestamp_now", lambda: f"{next(clock):09}")
    apps = [Routes(listed), Routes(listed)]
    model = Model()
    earlier_models = []
    sent = []
    for number in range(100):
        app = rng.choice(apps)
        event = rng.choices(["change", "undo", "repeat", "restart"], [10, 4, 2, 1])[0]
        if event == "restart":
            apps[0] = Routes(listed)
        elif event == "repeat" and sent:
            route, body, reply = rng.choice(sent)
            assert app.ask(route, **body) == reply
        elif event == "undo" and earlier_models:
            model = earlier_models.pop()
            step = app.ask("names")["history"][0]
            app.ask("use_name", kind="rater", name=step["by"])
            body = {"rater": step["by"], "id": str(number)}
            sent.append(("undo_last", body, app.ask("undo_last", **body)))
        else:
            earlier_models.append(copy.deepcopy(model))
            route, body = random_change(rng, app, model, ids[:3])
            body["id"] = str(number)
            sent.append((route, body, app.ask(route, **body)))
        assert rng.choice(apps).stored() == model.answers
        assert read_picks(app.workspace.config) == model.picks
    assert used_by_pipeline(listed) == model.answers
