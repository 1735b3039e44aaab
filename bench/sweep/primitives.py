"""The operations that the sweep draws from. Each takes an array of any shape that it accepts, and returns one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg, special

Array = Any


class Draws:
    """An operation's choices and further inputs. The first trace makes the inputs, and later ones are `given` them."""

    def __init__(self, seed: int, given: Sequence[Array] | None = None) -> None:
        self.choices, self.values = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
        self.given = None if given is None else iter(given)
        self.made: list[np.ndarray] = []

    def pick(self, *options: Any) -> Any:
        return options[self.choices.integers(len(options))]

    def axis(self, x: Array) -> int:
        return int(self.choices.integers(x.ndim))

    def input(self, make: Callable[[], Any]) -> Array:
        if self.given is not None:
            return next(self.given)
        self.made.append(np.asarray(make()))
        return jnp.zeros(self.made[-1].shape, self.made[-1].dtype)

    def array(self, shape: Sequence[int], dtype: Any) -> Array:
        return self.input(lambda: random_array(self.values, shape, dtype, "positive"))

    def like(self, x: Array) -> Array:
        """Of x's shape, or broadcast along some of its axes."""
        whole = self.pick(True, False)
        return self.array([size if whole or self.pick(True, False) else 1 for size in x.shape], x.dtype)

    def indices(self, limit: int, *shape: int) -> Array:
        return self.input(lambda: self.values.integers(limit, size=shape, dtype=np.int32))


def random_array(rng: np.random.Generator, shape: Sequence[int], dtype: Any, values: str) -> np.ndarray:
    def real() -> np.ndarray:
        normal = rng.standard_normal(shape)
        if values == "positive":
            return np.asarray(0.5 + 2 * np.abs(normal))
        huge = min(1e6, float(jnp.finfo(dtype).max) / 8)
        return np.asarray(normal * {"unit": 1, "tiny": 1e-12, "wide": 50, "huge": huge}[values])

    if jnp.issubdtype(dtype, jnp.integer):
        return np.asarray(rng.integers(1, 100 if values != "huge" else jnp.iinfo(dtype).max, shape)).astype(dtype)
    return np.asarray(real() + 1j * real() if jnp.issubdtype(dtype, jnp.complexfloating) else real()).astype(dtype)


@dataclass(frozen=True)
class Primitive:
    apply: Callable[[Array, Draws], Array]
    kinds: str  # f: f32 and f64; h: 16-bit floats; i: integers; c: complex.
    least_rank: int = 1
    square: bool = False  # It takes a batch of square matrices.


def cut(x: Array, axis: int, part: Any) -> tuple[Any, ...]:
    return tuple(part if i == axis else slice(None) for i in range(x.ndim))


def dominant(x: Array) -> Array:
    """Hermitian and positive definite, whatever the values."""
    size = x.shape[-1]
    bounded = x / (1 + jnp.abs(x))
    return bounded + bounded.conj().mT + (2 * size + 1) * jnp.eye(size, dtype=x.dtype)


def sides(x: Array, d: Draws) -> Array:
    return d.array((*x.shape[:-1], d.pick(1, 1, 3, x.shape[-1])), x.dtype)


def take(x: Array, d: Draws) -> Array:
    axis = d.axis(x)
    return x[cut(x, axis, d.indices(x.shape[axis], d.pick(3, x.shape[axis], 2 * x.shape[axis])))]


def take_along(x: Array, d: Draws) -> Array:
    axis = d.axis(x)
    return jnp.take_along_axis(x, d.indices(x.shape[axis], *x.shape), axis)


def scatter(how: str) -> Callable[[Array, Draws], Array]:
    def apply(x: Array, d: Draws) -> Array:
        axis = d.axis(x)
        size = x.shape[axis]
        # Which of two writes to one place wins is left open.
        places = d.input(lambda: d.values.permutation(size).astype(np.int32)) if how == "set" else d.indices(size, size)
        return getattr(d.array(x.shape, x.dtype).at[cut(x, axis, places)], how)(x)

    return apply


def segment_sum(x: Array, d: Draws) -> Array:
    segments = d.pick(4, 100, len(x))
    return jax.ops.segment_sum(x, d.indices(segments, len(x)), segments)


def band_update(x: Array, d: Draws) -> Array:
    axis = d.axis(x)
    return x.at[cut(x, axis, slice(1, None))].add(2 * x[cut(x, axis, slice(None, -1))])


def row_update(x: Array, d: Draws) -> Array:
    axis = d.axis(x)
    row = cut(x, axis, d.indices(x.shape[axis]))
    return x.at[row].set(x[row] * 2)


def dynamic_slice(x: Array, d: Draws) -> Array:
    axis = d.axis(x)
    return lax.dynamic_slice_in_dim(x, d.indices(x.shape[axis]), (x.shape[axis] + 1) // 2, axis)


def pool(x: Array, d: Draws) -> Array:
    axes = {d.axis(x), d.axis(x)}
    size, stride = d.pick((2, 2), (3, 1), (3, 2), (7, 1))
    sizes, strides = ([n if axis in axes else 1 for axis in range(x.ndim)] for n in (size, stride))
    start, combine = d.pick((0.0, lax.add), (-np.inf, lax.max))
    return lax.reduce_window(x, np.array(start, x.dtype), combine, sizes, strides, "SAME")


def product(x: Array, d: Draws) -> Array:
    axis = d.pick(0, x.ndim - 1)
    width = min(d.pick(1, 3, 16, 100), x.shape[axis])
    return jnp.tensordot(x, d.array((x.shape[axis], width), x.dtype), (axis, 0))


def linear_recurrence(x: Array, d: Draws) -> Array:
    def combine(a: Any, b: Any) -> Any:
        return a[0] * b[0], a[1] * b[0] + b[1]

    return lax.associative_scan(combine, (1 / (1 + d.array(x.shape, x.dtype)), x), axis=d.axis(x))[1]


def sample(draw: Callable[..., Array]) -> Callable[[Array, Draws], Array]:
    return lambda x, d: x + draw(jax.random.key(d.indices(1000)), x).astype(x.dtype)


def unary(function: Callable[[Array], Array], kinds: str) -> Primitive:
    return Primitive(lambda x, _: function(x), kinds)


def binary(function: Callable[[Array, Array], Array], kinds: str) -> Primitive:
    return Primitive(lambda x, d: function(x, d.like(x)), kinds)


def along_axis(function: Callable[..., Array], kinds: str) -> Primitive:
    return Primitive(lambda x, d: function(x, axis=d.axis(x)), kinds)


def on_matrices(function: Callable[[Array, Draws], Array], kinds: str = "fc") -> Primitive:
    return Primitive(lambda x, d: function(dominant(x), d), kinds, 2, square=True)


def named(module: Any, names: str, make: Callable[[Any, str], Primitive], kinds: str) -> dict[str, Primitive]:
    return {name: make(getattr(module, name), kinds) for name in names.split()}


PRIMITIVES: dict[str, Primitive] = {
    **named(jnp, "exp log log1p expm1 sqrt sin cos tan tanh", unary, "fhc"),
    **named(jnp, "arcsin arctan sinh arcsinh", unary, "fhc"),
    **named(jnp, "cbrt floor round", unary, "fh"),
    **named(jnp, "abs sign square", unary, "fhic"),
    **named(jax.nn, "sigmoid softplus gelu silu relu", unary, "fh"),
    **named(special, "erf erfc gammaln digamma i0e i1e log_ndtr", unary, "f"),
    "erf_inv": unary(lambda x: lax.erf_inv(jnp.tanh(x)), "fh"),
    "ndtri": unary(lambda x: special.ndtri(jax.nn.sigmoid(x)), "f"),
    "popcount": unary(lax.population_count, "i"),
    **named(jnp, "add multiply", binary, "fhic"),
    **named(jnp, "maximum remainder floor_divide", binary, "fhi"),
    **named(jnp, "divide power", binary, "fhc"),
    **named(jnp, "arctan2 logaddexp hypot", binary, "fh"),
    **named(jnp, "bitwise_xor right_shift", binary, "i"),
    "gammainc": binary(lambda x, a: special.gammainc(a, jnp.abs(x)), "f"),
    "betaln": binary(lambda x, a: special.betaln(a, jnp.abs(x)), "f"),
    "where": binary(lambda x, y: jnp.where(x.real > y.real, x, y), "fhic"),
    "convert": Primitive(lambda x, d: x.astype(d.pick("float32", "bfloat16", "float16")), "fhi"),
    **named(jnp, "sum cumsum flip diff", along_axis, "fhic"),
    **named(jnp, "max argmax sort argsort", along_axis, "fhic"),
    **named(jnp, "mean var prod cumprod", along_axis, "fhic"),
    **named(jax.nn, "softmax logsumexp standardize", along_axis, "fh"),
    "median": along_axis(jnp.median, "fhi"),
    "cummax": along_axis(lax.cummax, "fhi"),
    "cumlogsumexp": along_axis(lax.cumlogsumexp, "fh"),
    "norm": along_axis(jnp.linalg.norm, "fhc"),
    "any": along_axis(lambda x, axis: (x > 3).any(axis).astype(x.dtype), "fhi"),
    "total": unary(lambda x: x.sum()[None], "fhic"),
    "top_k": Primitive(lambda x, d: lax.top_k(x, min(x.shape[-1], d.pick(1, 5, 50)))[0], "fhi"),
    "searchsorted": Primitive(lambda x, d: jnp.searchsorted(d.array((d.pick(10, 999),), x.dtype).cumsum(), x), "fhi"),
    "interp": Primitive(lambda x, d: jnp.interp(x, d.array((99,), x.dtype).cumsum(), d.array((99,), x.dtype)), "f"),
    "bincount": Primitive(lambda x, d: jnp.bincount(x.ravel().astype("int32") % 64, length=64), "i"),
    "one_hot": Primitive(lambda x, d: jax.nn.one_hot(x, d.pick(3, 10)), "i"),
    "transpose": Primitive(lambda x, d: jnp.moveaxis(x, d.axis(x), 0).mT, "fhic", 2),
    "roll": Primitive(lambda x, d: jnp.roll(x, d.pick(1, 5), d.axis(x)), "fhic"),
    "moving_roll": Primitive(lambda x, d: jnp.roll(x, d.indices(9), d.axis(x)), "fhic"),
    "pad": Primitive(lambda x, d: jnp.pad(x, 1, d.pick("constant", "edge", "wrap", "reflect")), "fhic"),
    "concatenate": Primitive(lambda x, d: jnp.concatenate([x, x * x], d.axis(x)), "fhic"),
    "stack": Primitive(lambda x, d: jnp.stack([x, x * x, x + 1][: d.pick(2, 3)], d.pick(0, -1)), "fhic"),
    "repeat": Primitive(lambda x, d: jnp.repeat(x, d.pick(2, 3), d.axis(x)), "fhic"),
    "stride": Primitive(lambda x, d: x[cut(x, d.axis(x), slice(None, None, d.pick(2, 3, 8)))], "fhic"),
    "flat_diff": unary(lambda x: jnp.diff(x.ravel()[5:]), "fhic"),
    "tril": Primitive(lambda x, _: jnp.tril(x), "fhic", 2),
    "diagonal": Primitive(lambda x, _: jnp.diagonal(x, 0, -2, -1), "fhic", 2),
    "take": Primitive(take, "fhic"),
    "take_along": Primitive(take_along, "fhic"),
    "dynamic_slice": Primitive(dynamic_slice, "fhic"),
    "scatter_add": Primitive(scatter("add"), "fhic"),
    "scatter_max": Primitive(scatter("max"), "fhi"),
    "scatter_multiply": Primitive(scatter("multiply"), "fhic"),
    "scatter_set": Primitive(scatter("set"), "fhic"),
    "segment_sum": Primitive(segment_sum, "fhic"),
    "band_update": Primitive(band_update, "fhic"),
    "row_update": Primitive(row_update, "fhic"),
    "pool": Primitive(pool, "fh"),
    "linear_recurrence": Primitive(linear_recurrence, "fhic"),
    "product": Primitive(product, "fhic"),
    "convolve": Primitive(lambda x, d: jnp.convolve(x.ravel(), d.array((d.pick(3, 9, 65),), x.dtype), "same"), "fhc"),
    "fft": along_axis(jnp.fft.fft, "fc"),
    "rfft": along_axis(jnp.fft.rfft, "f"),
    "fft2": Primitive(lambda x, _: jnp.fft.ifft2(x), "fc", 2),
    "uniform": Primitive(sample(lambda key, x: jax.random.uniform(key, x.shape, x.dtype)), "fh"),
    "normal": Primitive(sample(lambda key, x: jax.random.normal(key, x.shape, x.dtype)), "fh"),
    "randint": Primitive(sample(lambda key, x: jax.random.randint(key, x.shape, 0, 100, x.dtype)), "i"),
    "permutation": Primitive(lambda x, d: jax.random.permutation(jax.random.key(d.indices(1000)), x), "fhic"),
    "matmul": Primitive(lambda x, _: x @ x.mT, "fhic", 2, square=True),
    "cholesky": on_matrices(lambda a, _: jnp.linalg.cholesky(a)),
    "solve": on_matrices(lambda a, d: jnp.linalg.solve(a, sides(a, d))),
    "triangular": on_matrices(lambda a, d: linalg.solve_triangular(a, sides(a, d), d.pick(0, 1), d.pick(True, False))),
    "inv": on_matrices(lambda a, _: jnp.linalg.inv(a)),
    "slogdet": on_matrices(lambda a, _: jnp.linalg.slogdet(a)[1][..., None]),
    "eigvalsh": on_matrices(lambda a, _: jnp.linalg.eigvalsh(a)),
    "qr": on_matrices(lambda a, _: jnp.abs(jnp.linalg.qr(a)[1])),
}
