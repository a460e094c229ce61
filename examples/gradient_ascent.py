"""Raises an image's reward by gradient ascent: python gradient_ascent.py CHECKPOINT IMAGE OUTPUT [PROMPT]

The reward is the cautious score. Pass cautious=False to each call to see how much further the plain one can be pushed.
"""

import sys

import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image, to_tensor

from curation_pipeline import load_reward

checkpoint, source, destination, *prompt = sys.argv[1:]
reward, prompts = load_reward(checkpoint), prompt or None
pixels = to_tensor(Image.open(source).convert("RGB"))[None].requires_grad_()
optimiser = torch.optim.Adam([pixels], lr=0.002, maximize=True)
print(f"before {reward(pixels, prompts).item():.3f}")
for _ in range(10):
    optimiser.zero_grad()
    reward(pixels.clamp(0, 1), prompts).sum().backward()
    optimiser.step()
result = to_pil_image(pixels[0].detach().clamp(0, 1).mul(255).round().byte())
result.save(destination)
print(f"after {reward(to_tensor(result)[None], prompts).item():.3f}")
