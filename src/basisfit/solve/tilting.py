"""Distributions on the nodes of a quadrature rule that take their shape from a likelihood."""

import numpy as np

from basisfit.core.arrays import Matrix, Vector

MOST_STEPS = 40
#: In the mean and the variance.
TOLERANCE = 1e-9


def tilted(nodes: Vector, shares: Vector, logs: Matrix) -> Matrix:
    """For each column of log likelihoods at the nodes, the distribution of mean 0 and variance 1 that is
    proportional to shares · exp(logs + a · nodes + b · nodes²).

    The rule is the standard normal's, with an odd number of nodes. a and b minimise a convex function, by Newton's
    method. Should that fail, the column gets the rule's own shares.
    """
    middle, powers = len(nodes) // 2, nodes ** np.arange(5)[:, None]
    inner = slice(middle - 1, middle + 2)
    # Without its parabola through the middle nodes, a likelihood that is nearly normal leaves nearly the answer.
    logs = logs - powers[:3].T @ (np.linalg.inv(powers[:3, inner].T) @ logs[inner])
    # That parabola may lie far below it in the tails, which must not outweigh the middle.
    held = np.log(shares)[:, None] + logs
    out, left = np.repeat(shares[:, None], logs.shape[1], axis=1), np.arange(logs.shape[1])
    with np.errstate(all="ignore"):
        excess = ((logs - 0.4 * powers[2, :, None]) / np.maximum(powers[2], 1)[:, None]).max(axis=0).clip(0)
        held -= powers[2, :, None] * excess
        for _ in range(MOST_STEPS):
            values = np.exp(held - held.max(axis=0))
            sums = powers @ values
            _, mean, square, cube, fourth = sums / sums[0]
            done = np.maximum(np.abs(mean), np.abs(square - 1)) < TOLERANCE
            if done.any():
                out[:, left[done]] = values[:, done] / sums[0, done]
                if done.all():
                    break
            first, mixed, second = square - mean**2, cube - mean * square, fourth - square**2
            step = np.array([mixed * (square - 1) - second * mean, mixed * mean - first * (square - 1)])
            step /= first * second - mixed**2
            # The far nodes make it steep beyond a short way.
            step /= np.maximum(1, np.maximum(np.abs(step[0]), np.maximum(-step[1], 8 * step[1])))
            held += powers[1:3].T @ step
            if done.any():
                held, left = held[:, ~done], left[~done]
    return out
