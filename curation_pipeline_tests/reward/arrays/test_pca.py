import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from curation_pipeline.reward.arrays.pca import PrincipalComponents, principal_axes


def centred(rows, width):
    values = np.random.default_rng(0).normal(size=(rows, width)) / np.arange(1, width + 1)
    return (values - values.mean(0)).astype(np.float32)


@pytest.mark.parametrize("count", [5, 30], ids=["a few", "most"])
@pytest.mark.parametrize("shape", [(40, 100), (100, 40)], ids=["wide", "tall"])
def test_the_components_are_those_of_scikit_learn(shape, count):
    values = centred(*shape)
    expected = PCA(count, svd_solver="full").fit(values.astype(float))
    found = PrincipalComponents.of(torch.from_numpy(values), count)
    np.testing.assert_allclose(np.abs(expected.components_ @ found.axes().numpy()), np.eye(count), atol=5e-3)
    np.testing.assert_allclose(found.coordinates(), values @ found.axes().numpy(), atol=1e-4)
    np.testing.assert_allclose(found.variances(), expected.explained_variance_ * (1 - 1 / len(values)), rtol=1e-3)


def test_copies_and_constant_values_add_no_axis():
    copies = np.tile(centred(6, 100), (10, 1))
    assert principal_axes(torch.from_numpy(copies), 50).shape == (100, 5)
    assert principal_axes(torch.zeros(6, 100), 50).shape == (100, 0)


def test_exact_components_tell_weak_axes_apart():
    """The Gram matrix of these whole numbers has no rounding error, so that all error is the eigensolver's."""
    rng = np.random.default_rng(0)
    values = rng.integers(-2, 3, (100, 60)) + 40 * rng.integers(-1, 2, (100, 1))
    expected = np.linalg.svd(values.astype(float))[2]
    found = PrincipalComponents.of(torch.from_numpy(values).float(), 60, exact=True).axes().numpy()
    np.testing.assert_allclose(np.abs(expected @ found), np.eye(60), atol=1e-6)
