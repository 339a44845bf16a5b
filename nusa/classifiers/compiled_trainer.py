"""Train the paper's network with a numba kernel that has a hand-written backward pass.

It takes the same steps as `autograd_trainer`, about 30 times as fast. Training amplifies
rounding, so a change to the order of any sum here changes published results.
"""

import math
from typing import NamedTuple

import numpy as np

from nusa.classifiers.training import Epoch, Training, Weights
from nusa.support.arrays import Array
from nusa.support.compiled import adam_factors, adam_update, aligned_zeros, compiled, inlined

# Below this relative pivot of W Wᵀ, the rows of W are too nearly dependent to do without QR.
MIN_PIVOT = 1e-10

# The parameters are padded to a multiple of this, so that Adam's loop is vectorised to its end.
VECTOR_LENGTH = 16

LOG2_E = 1 / math.log(2)
TAYLOR_DEGREE = 12
# The Taylor coefficients of 2ˣ, highest first.
EXP2_COEFFICIENTS = tuple(
    math.log(2) ** n / math.factorial(n) for n in range(TAYLOR_DEGREE, -1, -1)
)
MAX_EXPONENT = 1000.0
FLOAT64_EXPONENT_BIAS = 1023
FLOAT64_FRACTION_BITS = 52


class Shape(NamedTuple):
    """The sizes of the network's layers."""

    n_features: int
    n_hidden: int
    n_classes: int


class _Network(NamedTuple):
    """A network in training. Each array is flat, in the order that `unflatten` reads."""

    shape: Shape
    parameters: Array
    gradient: Array
    first_moments: Array
    second_moments: Array


def train_compiled(training: Training) -> Weights[Array] | None:
    """Return what `autograd_trainer.train` does, or None if a weight's rows became dependent."""
    hyperparameters = training.hyperparameters
    network = _new_network(training.initial_weights())
    y = training.y.astype(np.int64)
    for epoch in training.epochs():
        _train_epoch(
            network, training.x, y, epoch, hyperparameters.batch_size, hyperparameters.ratio_weight
        )
    if not np.isfinite(network.parameters).all():
        return None
    return Weights(*unflatten(network.parameters, network.shape))


def _new_network(weights: Weights[Array]) -> _Network:
    """Return a network with these weights, before Adam's first step."""
    n_hidden, n_features = weights.w1.shape
    flat = np.concatenate([w.ravel() for w in weights])
    length = math.ceil(len(flat) / VECTOR_LENGTH) * VECTOR_LENGTH
    parameters, gradient, first_moments, second_moments = aligned_zeros((4, length), np.float64)
    parameters[: len(flat)] = flat
    return _Network(
        shape=Shape(n_features=n_features, n_hidden=n_hidden, n_classes=len(weights.b2)),
        parameters=parameters,
        gradient=gradient,
        first_moments=first_moments,
        second_moments=second_moments,
    )


@compiled
def unflatten(flat: Array, shape: Shape) -> tuple[Array, Array, Array, Array]:
    """Return views of w1, b1, w2 and b2, which follow each other in `flat`."""
    w1_end = shape.n_hidden * shape.n_features
    b1_end = w1_end + shape.n_hidden
    w2_end = b1_end + shape.n_classes * shape.n_hidden
    return (
        flat[:w1_end].reshape(shape.n_hidden, shape.n_features),
        flat[w1_end:b1_end],
        flat[b1_end:w2_end].reshape(shape.n_classes, shape.n_hidden),
        flat[w2_end : w2_end + shape.n_classes],
    )


@compiled
def _train_epoch(  # noqa: PLR0917 (numba has no keyword-only arguments)
    network: _Network, x: Array, y: Array, epoch: Epoch, batch_size: int, ratio_weight: float
) -> None:
    """Take a step of Adam on each batch."""
    for step in range(len(epoch.learning_rates)):
        batch = epoch.order[step * batch_size : (step + 1) * batch_size]
        loss_gradient(
            network.parameters,
            network.shape,
            _take_rows(x, batch),
            y[batch],
            ratio_weight,
            network.gradient,
        )
        _adam_step(network, epoch.steps_before + step + 1, epoch.learning_rates[step])


@inlined
def _take_rows(x: Array, indices: Array) -> Array:
    """Return `x[indices]`, which numba itself copies more slowly."""
    rows = np.empty((len(indices), x.shape[1]))
    for i in range(len(indices)):
        source = x[indices[i]]
        target = rows[i]
        for j in range(len(source)):
            target[j] = source[j]
    return rows


@compiled
def _adam_step(network: _Network, step: int, learning_rate: float) -> None:
    """Update the parameters by their gradient."""
    adam = adam_factors(step, learning_rate, np.float64)
    values = network.parameters
    first_moments = network.first_moments
    second_moments = network.second_moments
    for i in range(len(values)):
        values[i], first_moments[i], second_moments[i] = adam_update(
            values[i], network.gradient[i], first_moments[i], second_moments[i], adam
        )


@compiled
def loss_gradient(  # noqa: PLR0917 (numba has no keyword-only arguments)
    parameters: Array, shape: Shape, x: Array, y: Array, ratio_weight: float, out: Array
) -> None:
    """Write the gradient of `nusa_loss` (Eq. 8) on one batch to `out`.

    A name `d_v` is the gradient of the loss by `v`.
    """
    w1, b1, w2, b2 = unflatten(parameters, shape)
    d_w1, d_b1, d_w2, d_b2 = unflatten(out, shape)
    weight_per_sample = ratio_weight / len(x)

    w1_x = x @ w1.T
    hidden = _add_bias(w1_x, b1)
    _sigmoid(hidden.ravel())
    w2_hidden = hidden @ w2.T

    d_logits = _backward_cross_entropy(w2_hidden, b2, y, d_b2)
    np.dot(d_logits.T, hidden, d_w2)
    d_hidden = d_logits @ w2
    if ratio_weight != 0 and shape.n_classes < shape.n_hidden:
        _add_ratio_gradient(w2, hidden, w2_hidden, weight_per_sample, d_w2, d_hidden)

    _backward_sigmoid(d_hidden, hidden, d_b1)
    np.dot(d_hidden.T, x, d_w1)
    if ratio_weight != 0 and shape.n_hidden < shape.n_features:
        no_gradient = x[:0]  # the data needs none
        _add_ratio_gradient(w1, x, w1_x, weight_per_sample, d_w1, no_gradient)


@inlined
def _add_bias(products: Array, bias: Array) -> Array:
    """Return `products + bias`, which numba itself would not vectorise."""
    sums = np.empty(products.shape)
    for i in range(len(sums)):
        for j in range(len(bias)):
            sums[i, j] = products[i, j] + bias[j]
    return sums


@compiled
def _sigmoid(values: Array) -> None:
    """Replace each v by 1 / (1 + exp(−v)).

    The C library's exp does not vectorise. So exp(−v) = 2ᵖ is split into 2ⁿ, where n is the
    integer nearest to p, times a Taylor series for 2ᵖ⁻ⁿ.
    """
    for i in range(len(values)):
        power = min(max(-values[i] * LOG2_E, -MAX_EXPONENT), MAX_EXPONENT)
        integer = np.floor(power + 0.5)
        series = 0.0
        for coefficient in EXP2_COEFFICIENTS:
            series = series * (power - integer) + coefficient
        exponent_field = np.int64(np.int32(integer) + FLOAT64_EXPONENT_BIAS)
        two_to_integer = np.int64(exponent_field << FLOAT64_FRACTION_BITS).view(np.float64)
        values[i] = 1 / (1 + series * two_to_integer)


@inlined
def _backward_cross_entropy(products: Array, bias: Array, y: Array, d_bias: Array) -> Array:
    """Return d_logits = (softmax(logits) − onehot(y)) / n, where logits = products + bias.

    Also writes its sum over the batch to `d_bias`.
    """
    n_samples, n_classes = products.shape
    d_logits = np.empty((n_samples, n_classes))
    d_bias[:] = 0
    for i in range(n_samples):
        row = d_logits[i]
        largest = -np.inf
        for j in range(n_classes):
            largest = max(largest, products[i, j] + bias[j])
        total = 0.0
        for j in range(n_classes):
            row[j] = np.exp(products[i, j] + bias[j] - largest)
            total += row[j]
        for j in range(n_classes):
            row[j] = (row[j] / total - (j == y[i])) / n_samples
            d_bias[j] += row[j]
    return d_logits


@inlined
def _backward_sigmoid(d_hidden: Array, hidden: Array, d_bias: Array) -> None:
    """Multiply `d_hidden` by the sigmoid's slope h (1 − h), and write its sum to `d_bias`."""
    d_bias[:] = 0
    for i in range(len(hidden)):
        for j in range(hidden.shape[1]):
            d_hidden[i, j] *= hidden[i, j] * (1 - hidden[i, j])
            d_bias[j] += d_hidden[i, j]


@compiled
def _add_ratio_gradient(  # noqa: PLR0917 (numba has no keyword-only arguments)
    w: Array, x: Array, w_x: Array, weight: float, d_w: Array, d_x: Array
) -> None:
    """Add the gradient of `weight` · Σ r over a batch to `d_w` and, unless it is empty, to `d_x`.

    Eq. 4 is r = ‖p‖ / ‖x‖. By Eq. 5, the projection is p = Wᵀ a, where a = (W Wᵀ)⁻¹ W x. Then

        ∂r/∂W = a (x − p)ᵀ / (‖p‖ ‖x‖)
        ∂r/∂x = (p − r² x) / (‖p‖ ‖x‖)
    """
    n_samples, n_inputs = x.shape
    a = _cholesky_solve(w @ w.T, np.ascontiguousarray(w_x.T))  # a column for each sample
    p = a.T @ w
    scaled_residuals = p  # each row of p is overwritten once it has been used
    for i in range(n_samples):
        p_squared = 0.0
        x_squared = 0.0
        for j in range(n_inputs):
            p_squared += p[i, j] ** 2
            x_squared += x[i, j] ** 2
        scale = weight / np.sqrt(p_squared * x_squared) if p_squared * x_squared != 0 else 0.0
        if len(d_x) > 0 and scale != 0:
            r_squared = p_squared / x_squared
            for j in range(n_inputs):
                d_x[i, j] += scale * (p[i, j] - r_squared * x[i, j])
        for j in range(n_inputs):
            scaled_residuals[i, j] = scale * (x[i, j] - p[i, j])

    change = (a @ scaled_residuals).ravel()
    flat_d_w = d_w.ravel()
    for j in range(len(flat_d_w)):
        flat_d_w[j] += change[j]


@compiled
def _cholesky_solve(gram: Array, right: Array) -> Array:
    """Return gram⁻¹ right = L⁻ᵀ L⁻¹ right, and overwrite `gram`. LAPACK is slower at this size."""
    _cholesky(gram)
    inverse_transposed = _invert_factor(gram)
    return inverse_transposed @ (inverse_transposed.T @ right)


@inlined
def _cholesky(gram: Array) -> None:
    """Overwrite the lower triangle with L, where gram = L Lᵀ, but with 1 / Lⱼⱼ on the diagonal.

    A pivot that is too small gives NaN, which spreads to the weights.
    """
    size = len(gram)
    min_pivots = MIN_PIVOT * np.diag(gram)
    for j in range(size):
        for i in range(j, size):
            remainder = gram[i, j]
            for k in range(j):
                remainder -= gram[i, k] * gram[j, k]
            if i == j:
                gram[j, j] = 1 / np.sqrt(remainder) if remainder > min_pivots[j] else np.nan
            else:
                gram[i, j] = remainder * gram[j, j]


@inlined
def _invert_factor(factor: Array) -> Array:
    """Return L⁻ᵀ by forward substitution, for L as `_cholesky` leaves it."""
    size = len(factor)
    inverse_transposed = np.zeros((size, size))
    for i in range(size):
        inverse_transposed[i, i] = factor[i, i]
        for j in range(i):
            total = 0.0
            for k in range(i):
                total += factor[i, k] * inverse_transposed[j, k]
            inverse_transposed[j, i] = -total * factor[i, i]
    return inverse_transposed
