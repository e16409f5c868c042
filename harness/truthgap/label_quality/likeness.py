"""Which rows are so alike that a check of one tells of the other."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list, ward

from truthgap.base.hashing import generator
from truthgap.label_quality.base_models import (
    MAX_ROWS,
    Indices,
    Kernel,
    Matrix,
    ModelInputs,
    distance_kernel,
    one_hot,
    relevance,
    word_kernel,
)
from truthgap.label_quality.scores import LabelScores


def order_by_likeness(model_inputs: ModelInputs, given: Indices, rows: Indices) -> Indices:
    """The `rows`, class by class, with similar ones side by side. A sample at equal steps then misses no region."""
    features, labels = model_inputs.features[rows], given[rows]
    points = np.arcsinh(features) * _feature_scales(model_inputs.features, given)
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return rows[np.concatenate([own[leaves_list(ward(points[own]))] if len(own) > 1 else own for own in by_class])]


def informed_kernel(model_inputs: ModelInputs, blind: LabelScores, given: Indices) -> Kernel:
    """Rows are alike by their features and by what was believed of them, and twice as much if given the same label."""
    features, own = model_inputs.features, one_hot(given, blind.true.shape[1])
    views = [distance_kernel(features, "laplace", _feature_scales(features, given))]
    if model_inputs.words is not None:
        views.append(word_kernel(model_inputs.words))
    if model_inputs.embeddings is not None:
        views.append(distance_kernel(model_inputs.embeddings, "laplace"))
    sample = generator("review kernel").permutation(len(own))[:100]
    scatters = [np.diagonal(alike).mean() - alike.mean() + 1e-6 for alike in (view(sample, sample) for view in views)]
    prior, true = ((probs - probs.mean(axis=0)).astype(np.float32) for probs in (blind.prior, blind.true))

    def kernel(rows: Indices, others: Indices) -> Matrix:
        alike = np.mean([view(rows, others) / scatter for view, scatter in zip(views, scatters, strict=True)], axis=0)
        alike += prior[rows] @ prior[others].T
        return alike * (1 + own[rows] @ own[others].T) / 2 + true[rows] @ true[others].T

    return kernel


def _feature_scales(features: NDArray[np.float32], given: Indices) -> NDArray[np.floating]:
    sample = generator("review scales").permutation(np.flatnonzero(given >= 0))[:MAX_ROWS]
    labels = np.unique(given[sample], return_inverse=True)[1]
    return relevance(features[sample], one_hot(labels, labels.max() + 1)) if labels.any() else np.ones(1)
