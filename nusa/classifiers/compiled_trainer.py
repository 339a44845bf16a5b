"""Train the paper's network with a numba kernel that has a hand-written backward pass.

It takes the same steps as `autograd_trainer`, about 30 times as fast. Training amplifies
rounding, so a change to the order of any sum here changes published results.
"""

import math
from typing import NamedTuple

import numpy as np

from nusa.classifiers.training import Epoch, Training, Weights
from nusa.support.arrays import Array
from nusa.support.compiled import (
    adam_factors,
    adam_update,
    aligned_zeros,
    compiled,
    inlined,
    subroutine,
)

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


class _Network(NamedTuple):
    """A network in training. `weights` and `gradients` are views of the first two flat arrays."""

    flat_weights: Array
    flat_gradients: Array
    first_moments: Array
    second_moments: Array
    weights: Weights[Array]
    gradients: Weights[Array]


class _Layer(NamedTuple):
    """A layer's weight, its inputs on one batch and their product, with the loss's gradients."""

    w: Array
    x: Array
    w_x: Array
    d_w: Array
    d_x: Array  # empty if it is not needed
    d_w_x: Array


def train_compiled(training: Training) -> Weights[Array] | None:
    """Return what `autograd_trainer.train` does, or None if a weight's rows became dependent."""
    hyperparameters = training.hyperparameters
    network = _new_network(training.initial_weights())
    y = training.y.astype(np.int64)
    for epoch in training.epochs():
        _train_epoch(
            network, training.x, y, epoch, hyperparameters.batch_size, hyperparameters.ratio_weight
        )
    return network.weights if np.isfinite(network.flat_weights).all() else None


def _new_network(weights: Weights[Array]) -> _Network:
    """Return a network with these weights, before Adam's first step."""
    flat = np.concatenate([w.ravel() for w in weights])
    length = math.ceil(len(flat) / VECTOR_LENGTH) * VECTOR_LENGTH
    values, gradients, first_moments, second_moments = aligned_zeros((4, length), np.float64)
    values[: len(flat)] = flat
    return _Network(
        flat_weights=values,
        flat_gradients=gradients,
        first_moments=first_moments,
        second_moments=second_moments,
        weights=_unflatten(values, like=weights),
        gradients=_unflatten(gradients, like=weights),
    )


def _unflatten(flat: Array, like: Weights[Array]) -> Weights[Array]:
    """Return views of consecutive parts of `flat`, with the shapes of `like`."""
    *parts, _padding = np.split(flat, np.cumsum([w.size for w in like]))
    return Weights(*(part.reshape(w.shape) for part, w in zip(parts, like, strict=True)))


@compiled
def _train_epoch(  # noqa: PLR0917 (numba has no keyword-only arguments)
    network: _Network, x: Array, y: Array, epoch: Epoch, batch_size: int, ratio_weight: float
) -> None:
    """Take a step of Adam on each batch."""
    for step in range(len(epoch.learning_rates)):
        batch = epoch.order[step * batch_size : (step + 1) * batch_size]
        batch_x = _take_rows(x, batch)
        loss_gradient(network.weights, batch_x, y[batch], ratio_weight, network.gradients)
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


@subroutine  # `inlined`, its products would be reordered, which changes the rounding
def _adam_step(network: _Network, step: int, learning_rate: float) -> None:
    """Update the parameters by their gradient."""
    adam = adam_factors(step, learning_rate, np.float64)
    values = network.flat_weights
    gradients = network.flat_gradients
    first_moments = network.first_moments
    second_moments = network.second_moments
    for i in range(len(values)):
        values[i], first_moments[i], second_moments[i] = adam_update(
            values[i], gradients[i], first_moments[i], second_moments[i], adam
        )


@inlined
def loss_gradient(
    weights: Weights[Array], x: Array, y: Array, ratio_weight: float, out: Weights[Array]
) -> None:
    """Write the gradient of `nusa_loss` (Eq. 8) on one batch to `out`.

    A name `d_v` is the gradient of the loss by `v`.
    """
    w1_x = _product(x, weights.w1.T)
    hidden = _add_bias(w1_x, weights.b1)
    _sigmoid(hidden)
    w2_hidden = _product(hidden, weights.w2.T)

    d_logits = _backward_cross_entropy(w2_hidden, weights.b2, y, out.b2)
    d_hidden = _product(d_logits, weights.w2)
    second = _Layer(w=weights.w2, x=hidden, w_x=w2_hidden, d_w=out.w2, d_x=d_hidden, d_w_x=d_logits)
    first = _Layer(w=weights.w1, x=x, w_x=w1_x, d_w=out.w1, d_x=x[:0], d_w_x=d_hidden)
    for layer in (second, first):  # in a loop, these steps are compiled only once
        np.dot(layer.d_w_x.T, layer.x, layer.d_w)
        n_outputs, n_inputs = layer.w.shape
        if ratio_weight != 0 and n_outputs < n_inputs:
            _add_ratio_gradient(layer, ratio_weight / len(x))
        if len(layer.d_x) > 0:
            _backward_sigmoid(d_hidden, hidden, out.b1)


@inlined
def _product(a: Array, b: Array) -> Array:
    """Return `a @ b`, which takes numba longer to compile."""
    product = np.empty((a.shape[0], b.shape[1]))
    np.dot(a, b, product)
    return product


@inlined
def _add_bias(products: Array, bias: Array) -> Array:
    """Return `products + bias`, which numba itself would not vectorise."""
    sums = np.empty(products.shape)
    for i in range(len(sums)):
        for j in range(len(bias)):
            sums[i, j] = products[i, j] + bias[j]
    return sums


@inlined
def _sigmoid(matrix: Array) -> None:
    """Replace each v by 1 / (1 + exp(−v)).

    The C library's exp does not vectorise. So exp(−v) = 2ᵖ is split into 2ⁿ, where n is the
    integer nearest to p, times a Taylor series for 2ᵖ⁻ⁿ.
    """
    values = matrix.flat
    for i in range(matrix.size):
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


@inlined
def _add_ratio_gradient(layer: _Layer, weight: float) -> None:
    """Add the gradient of `weight` · Σ r over a batch to `d_w` and, unless it is empty, to `d_x`.

    Eq. 4 is r = ‖p‖ / ‖x‖. By Eq. 5, the projection is p = Wᵀ a, where a = (W Wᵀ)⁻¹ W x. Then

        ∂r/∂W = a (x − p)ᵀ / (‖p‖ ‖x‖)
        ∂r/∂x = (p − r² x) / (‖p‖ ‖x‖)
    """
    w = layer.w
    x = layer.x
    d_x = layer.d_x
    n_samples, n_inputs = x.shape
    a = _cholesky_solve(
        _product(w, w.T), np.ascontiguousarray(layer.w_x.T)
    )  # a column for each sample
    p = _product(a.T, w)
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

    change = _product(a, scaled_residuals).flat
    flat_d_w = layer.d_w.flat
    for j in range(w.size):
        flat_d_w[j] += change[j]


@inlined
def _cholesky_solve(gram: Array, right: Array) -> Array:
    """Return gram⁻¹ right = L⁻ᵀ L⁻¹ right, and overwrite `gram`. LAPACK is slower at this size."""
    _cholesky(gram)
    inverse_transposed = _invert_factor(gram)
    return _product(inverse_transposed, _product(inverse_transposed.T, right))


@inlined
def _cholesky(gram: Array) -> None:
    """Overwrite the lower triangle with L, where gram = L Lᵀ, but with 1 / Lⱼⱼ on the diagonal.

    A pivot that is too small gives NaN, which spreads to the weights.
    """
    size = len(gram)
    for j in range(size):
        min_pivot = MIN_PIVOT * gram[j, j]
        for i in range(j, size):
            remainder = gram[i, j]
            for k in range(j):
                remainder -= gram[i, k] * gram[j, k]
            if i == j:
                gram[j, j] = 1 / np.sqrt(remainder) if remainder > min_pivot else np.nan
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
