"""Weighted sums over lists of vectors, such as a history. Each list is pooled in several ways at once."""

import numpy as np

from freshrec.online_models.structures.kernels import bulk_kernel


@bulk_kernel
def pool(vectors: np.ndarray, rows: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> None:
    """Adds shares[list, way, place] * vectors[rows[list, place]] to sums[list, way]."""
    for each in range(len(rows)):
        for way in range(shares.shape[1]):
            for place in range(rows.shape[1]):
                share, vector, total = shares[each, way, place], vectors[rows[each, place]], sums[each, way]
                if share != 0:
                    for column in range(len(total)):
                        total[column] += share * vector[column]


@bulk_kernel
def unpool(gradients: np.ndarray, rows: np.ndarray, shares: np.ndarray, of_vectors: np.ndarray) -> None:
    """Carries the gradients of the sums back to the vectors."""
    for each in range(len(rows)):
        for way in range(shares.shape[1]):
            for place in range(rows.shape[1]):
                share, gradient, total = shares[each, way, place], gradients[each, way], of_vectors[rows[each, place]]
                if share != 0:
                    for column in range(len(total)):
                        total[column] += share * gradient[column]
