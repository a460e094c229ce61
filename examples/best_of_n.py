"""Picks the best of several images for one prompt: python best_of_n.py CHECKPOINT PROMPT IMAGE [IMAGE ...]

With a folder from `curation export-reward`, use its `load()` in place of `load_reward`.
"""

import sys

from curation_pipeline import load_reward

checkpoint, prompt, *images = sys.argv[1:]
reward = load_reward(checkpoint)
found = reward.assess(images, prompt)[reward.aspects[0]]  # the first aspect is the default
# The more candidates, the likelier that the top plain score is a fluke on an odd image.
best = int((found.score if found.cautious is None else found.cautious).argmax())
print(images[best])
if found.novelty is not None and found.novelty[best] > 99:
    print("It is unlike the training images, so its score says little.", file=sys.stderr)
