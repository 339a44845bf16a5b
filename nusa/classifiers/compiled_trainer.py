"""The paper's network trained by a compiled CPU kernel with a hand-written backward pass."""

import math

import numpy as np

from nusa.classifiers.training import Training, Weights
from nusa.support.arrays import Array
from nusa.support.compiled import adam_step, aligned_zeros, compiled

# Below this relative pivot of WWᵀ the rows are too near to dependent to do without QR.
MIN_PIVOT = 1e-10
LOG2_E = 1 / math.log(2)
TAYLOR = tuple(math.log(2) ** n / math.factorial(n) for n in range(12, -1, -1))  # of 2ˣ


def train_compiled(training: Training) -> Weights[Array] | None:
    """What the autograd trainer gives, or None if the weights became degenerate."""
    start = training.start()
    flat = np.concatenate([w.ravel() for w in start])
    state = aligned_zeros(4, len(flat), np.float64)
    state[0, : len(flat)] = flat
    shape = (training.x.shape[1], len(start.b1), len(start.b2))
    hyperparameters, y = training.hyperparameters, training.y.astype(np.int64)
    for epoch, (order, rates) in enumerate(training.epoch_plans()):
        done = epoch * len(rates)
        _epoch(
            state,
            shape,
            training.x,
            y,
            order,
            rates,
            done,
            hyperparameters.batch_size,
            hyperparameters.ratio_weight,
        )
    return Weights(*unpack(state[0], shape)) if np.isfinite(state[0]).all() else None


@compiled
def unpack(flat: Array, shape: tuple[int, int, int]) -> tuple[Array, Array, Array, Array]:
    """Views of w1, b1, w2 and b2 for a net of `shape`: inputs, hidden units and classes."""
    d, h, k = shape
    second = h * d + h
    return (
        flat[: h * d].reshape(h, d),
        flat[h * d : second],
        flat[second : second + k * h].reshape(k, h),
        flat[second + k * h : second + k * h + k],
    )


@compiled
def _epoch(
    state: Array,
    shape: tuple[int, int, int],
    x: Array,
    y: Array,
    order: Array,
    rates: Array,
    done: int,
    batch_size: int,
    ratio_weight: float,
) -> None:
    for step in range(len(rates)):
        rows = order[step * batch_size : (step + 1) * batch_size]
        batch = np.empty((len(rows), x.shape[1]))
        for i in range(len(rows)):
            source, target = x[rows[i]], batch[i]
            for j in range(len(source)):
                target[j] = source[j]
        gradient(state[0], state[1], shape, batch, y[rows], ratio_weight)
        adam_step(state, done + step + 1, rates[step])


@compiled
def gradient(
    flat: Array, out: Array, shape: tuple[int, int, int], x: Array, y: Array, ratio_weight: float
) -> None:
    """Write the gradient of `nusa_loss` on one batch to `out`."""
    w1, b1, w2, b2 = unpack(flat, shape)
    dw1, db1, dw2, db2 = unpack(out, shape)
    (d, h, k), n = shape, len(x)

    u1 = x @ w1.T
    hidden = np.empty((n, h))
    for i in range(n):
        for j in range(h):
            hidden[i, j] = u1[i, j] + b1[j]
    _sigmoid(hidden.ravel())
    u2 = hidden @ w2.T
    d_logits = np.empty((n, k))
    db2[:] = 0
    for i in range(n):
        row, top, total = d_logits[i], -np.inf, 0.0
        for j in range(k):
            top = max(top, u2[i, j] + b2[j])
        for j in range(k):
            row[j] = np.exp(u2[i, j] + b2[j] - top)
            total += row[j]
        for j in range(k):
            row[j] = (row[j] / total - (j == y[i])) / n
            db2[j] += row[j]

    np.dot(d_logits.T, hidden, dw2)
    d_hidden = d_logits @ w2
    if ratio_weight and k < h:
        _add_ratio_gradient(w2, hidden, u2, ratio_weight / n, dw2, d_hidden)
    db1[:] = 0
    for i in range(n):
        for j in range(h):
            d_hidden[i, j] *= hidden[i, j] * (1 - hidden[i, j])
            db1[j] += d_hidden[i, j]
    np.dot(d_hidden.T, x, dw1)
    if ratio_weight and h < d:
        _add_ratio_gradient(w1, x, u1, ratio_weight / n, dw1, x[:0])


@compiled
def _sigmoid(values: Array) -> None:
    """In place. exp(−v) is 2ⁿ times a Taylor series, which vectorises where libm's does not."""
    for i in range(len(values)):
        power = min(max(-values[i] * LOG2_E, -1000.0), 1000.0)
        whole = np.floor(power + 0.5)
        series = 0.0
        for term in TAYLOR:
            series = series * (power - whole) + term
        two_to_whole = np.int64(np.int64(np.int32(whole) + 1023) << 52).view(np.float64)
        values[i] = 1 / (1 + series * two_to_whole)


@compiled
def _add_ratio_gradient(w: Array, x: Array, u: Array, weight: float, dw: Array, dx: Array) -> None:
    """Add the gradient of weight Σ r, with r = ‖p‖ / ‖x‖, to `dw` and, unless it is empty, `dx`.

    With u = Wx, a = (WWᵀ)⁻¹u and p = Wᵀa:
    dr/dW = a (x − p)ᵀ / (‖p‖‖x‖) and dr/dx = p / (‖p‖‖x‖) − r x / ‖x‖².
    """
    a = _solve(w @ w.T, np.ascontiguousarray(u.T))  # (out, batch)
    p = a.T @ w
    for i in range(len(x)):
        inside, whole = 0.0, 0.0
        for j in range(x.shape[1]):
            inside += p[i, j] ** 2
            whole += x[i, j] ** 2
        scale = weight / np.sqrt(inside * whole) if inside * whole != 0 else 0.0
        if len(dx) and scale:
            share = inside / whole
            for j in range(x.shape[1]):
                dx[i, j] += scale * (p[i, j] - share * x[i, j])
        for j in range(x.shape[1]):
            p[i, j] = scale * (x[i, j] - p[i, j])
    change, total = (a @ p).ravel(), dw.ravel()
    for j in range(len(total)):
        total[j] += change[j]


@compiled
def _solve(gram: Array, right: Array) -> Array:
    """gram⁻¹ right by a Cholesky factor, both overwritten. LAPACK is slower at this size."""
    n = len(gram)
    floor = MIN_PIVOT * np.diag(gram)
    for j in range(n):  # gram's lower triangle becomes L, with 1 / L[j, j] on the diagonal
        for i in range(j, n):
            total = gram[i, j]
            for m in range(j):
                total -= gram[i, m] * gram[j, m]
            if i == j:
                gram[j, j] = 1 / np.sqrt(total) if total > floor[j] else np.nan
            else:
                gram[i, j] = total * gram[j, j]
    inverse = np.zeros((n, n))  # of L, transposed
    for i in range(n):
        inverse[i, i] = gram[i, i]
        for j in range(i):
            total = 0.0
            for m in range(i):
                total += gram[i, m] * inverse[j, m]
            inverse[j, i] = -total * gram[i, i]
    return inverse @ (inverse.T @ right)
