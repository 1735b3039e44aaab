"""A seed's program: one or two primitives, perhaps differentiated, batched or put in a loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from primitives import PRIMITIVES, Array, Draws, random_array

DTYPES = {
    "f": ("float32", "float32", "float64"),
    "h": ("bfloat16", "float16"),
    "i": ("int32", "int32", "int64", "uint8"),
    "c": ("complex64", "complex128"),
}
SHORT_SIDES = (2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 50, 64, 100, 128)
TRIPS = 8


@dataclasses.dataclass(frozen=True)
class Recipe:
    seed: int
    names: tuple[str, ...]
    dtype: str
    shape: tuple[int, ...]
    values: str = "unit"
    transposed: bool = False
    gradient: bool = False
    batch: int = 0
    control: str = ""

    def __str__(self) -> str:
        text = f"{self.dtype}{list(self.shape)}{'.T' * self.transposed} {self.values}"
        for name in (*self.names, "grad" * self.gradient, self.control, f"vmap{self.batch}" * bool(self.batch)):
            text = f"{name}({text})" if name else text
        return text


def kind_of(dtype: Any) -> str:
    return next((kind for kind, names in DTYPES.items() if jnp.dtype(dtype).name in names), "i")


def draw_recipe(seed: int) -> Recipe:
    rng = np.random.default_rng([seed, 2])

    def pick(options: Any) -> Any:
        return options[rng.integers(len(options))]

    names = tuple(pick(list(PRIMITIVES)) for _ in range(pick((1, 2))))
    first = PRIMITIVES[names[0]]
    kind = pick(first.kinds + "f" * ("f" in first.kinds))
    batch, control = pick((0, 0, 0, 4, 32)), pick(("", "", "", "", "scan", "loop", "while", "cond"))
    elements = int(2 ** rng.uniform(12, 19)) // max(batch, 1) // (TRIPS if control else 1)
    if first.square:
        side = min(pick((*SHORT_SIDES, 300)), max(2, int(elements**0.5)))
        shape = [max(1, elements // side**2 // 4), side, side][pick((0, 0, 1)) :]
    else:
        shape = []
        for _ in range(max(first.least_rank, pick((1, 2, 2, 3))) - 1):
            shape.append(min(pick(SHORT_SIDES), max(2, elements // 4)))
            elements //= shape[-1]
        shape.insert(rng.integers(len(shape) + 1), max(2, pick((elements, 1 << elements.bit_length() >> 1))))
    values = pick(("unit", "unit", "positive", "positive", "tiny", "wide", "huge"))
    transposed, gradient = len(shape) > 1 and rng.random() < 0.15, kind != "i" and rng.random() < 0.3
    return Recipe(seed, names, pick(DTYPES[kind]), tuple(shape), values, transposed, gradient, batch, control)


def under_control(control: str, step: Callable[[Array], Array], x: Array, count: Array) -> Array:
    """`count` is from 1 to TRIPS, and differs across a batch."""

    def advance(x: Array) -> Array:
        y = step(x)
        y = y if jnp.iscomplexobj(x) else y.real
        return (y if y.shape == x.shape else x + y.mean()).astype(x.dtype)

    if control == "scan":
        return lax.map(lambda i: step(x + i.astype(x.dtype)), jnp.arange(TRIPS))
    if control == "loop":
        return lax.fori_loop(0, TRIPS, lambda _, y: x + advance(y) / 4 if kind_of(x.dtype) != "i" else advance(y), x)
    if control == "while":
        return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, advance(s[1])), (0 * count, x))[1]
    return lax.cond(count > 1, advance, lambda x: x, x) if control == "cond" else step(x)


def build(recipe: Recipe) -> tuple[Callable[..., Array], list[np.ndarray]]:
    """Raises TypeError if the second primitive does not accept what the first gives."""

    def chain(x: Array, draws: Draws) -> Array:
        x = x.T if recipe.transposed else x
        for name in recipe.names:
            primitive = PRIMITIVES[name]
            is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
            if kind_of(x.dtype) not in primitive.kinds or x.ndim < primitive.least_rank or primitive.square > is_square:
                raise TypeError(f"{name} does not take {x.dtype}{x.shape}")
            x = primitive.apply(x, draws)
        return x

    def program(x: Array, count: Array, *inputs: Array) -> Array:
        def plain(x: Array) -> Array:
            return chain(x, Draws(recipe.seed, inputs))

        step = jax.grad(lambda x: (jnp.abs(plain(x)) ** 2).sum() * 1.0) if recipe.gradient else plain
        return under_control(recipe.control, step, x, count)

    shape, draws = recipe.shape[::-1] if recipe.transposed else recipe.shape, Draws(recipe.seed)
    jax.eval_shape(lambda x: chain(x, draws), jax.ShapeDtypeStruct(shape, jnp.dtype(recipe.dtype)))
    batch = (recipe.batch,) * bool(recipe.batch)
    x = random_array(draws.values, (*batch, *shape), jnp.dtype(recipe.dtype), recipe.values)
    count = np.asarray(draws.values.integers(1, TRIPS + 1, batch, np.int32) if batch else np.int32(TRIPS))
    return jax.vmap(program, (0, 0, *[None] * len(draws.made))) if batch else program, [x, count, *draws.made]


def recipe_of(seed: int) -> Recipe:
    """A pair that does not fit loses its second half."""
    recipe = draw_recipe(seed)
    try:
        build(recipe)
    except (TypeError, ValueError):
        return dataclasses.replace(recipe, names=recipe.names[:1])
    return recipe
