"""The directions in which features vary most."""

import torch


def principal_axes(values: torch.Tensor, count: int) -> torch.Tensor:
    """[width, at most count], the strongest first."""
    wide = len(values) < values.shape[1]
    strengths, axes = torch.linalg.eigh((values @ values.T if wide else values.T @ values).double())
    strengths, axes = strengths.flip(0)[:count].float(), axes.flip(1)[:, :count].float()
    kept = strengths > max(1e-6 * float(strengths[0]), 1e-8)
    return values.T @ (axes[:, kept] / strengths[kept].sqrt()) if wide else axes[:, kept]
