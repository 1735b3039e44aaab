"""Which of JAX's lowering rules hotforge gets, and the few of its own."""

import functools
import importlib.util
import inspect
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir

from hotforge._jax.patches import PLUGIN, Setup, give_up, patch, wraps

Rule = Callable[..., Any]

_TABLES = ("jax.interpreters.mlir:_lowerings", "jax.interpreters.mlir:_platform_specific_lowerings")
_OVERRIDING = (
    *_TABLES,
    "jax._src.interpreters.mlir:LoweringRuleEntry.rule",
    "jax._src.interpreters.mlir:LoweringRuleEntry.inline",
    "jax.interpreters.mlir:ModuleContext.lowering_parameters",
    "jax.interpreters.mlir:LoweringParameters.for_export",
)
# JAX's generic rules for these are slow, missing, or calls to targets that only other platforms have.
_LAPACK_PRIMITIVES = frozenset({"geqrf", "householder_product", "ormqr", "svd", "tridiagonal_solve"})
# JAX's CPU rules for these work around XLA, with wider types, serial loops, or calls that nothing can fuse with.
_GENERIC_PRIMITIVES = frozenset(
    {"cholesky", "conv_general_dilated", "digamma", "dot_general", "lgamma", "random_gamma", "random_gamma_grad"}
    | {"select_and_scatter_add", "triangular_solve"}
)
# The values are hotforge's combiners.
_CUMULATIVE = {"cumsum": "add", "cumprod": "multiply", "cummax": "maximum", "cummin": "minimum"}
_PROGRAMS_PER_CONTEXT = 10


def _override(platform: str, primitive: Any, own: Rule, feature: str, inline: Any = True) -> None:
    """An exported program has to run elsewhere too, so it keeps JAX's rule. So does a call that `own` declines."""
    usual = (mlir._platform_specific_lowerings[platform].get(primitive) or mlir._lowerings[primitive]).rule

    def rule(ctx: Any, *args: Any, **params: Any) -> Any:
        try:
            results = None if ctx.module_context.lowering_parameters.for_export else own(ctx, *args, **params)
        except (AttributeError, TypeError) as error:
            # No check of names finds a changed signature. If the fault is the program's, this raises it.
            results = usual(ctx, *args, **params)
            give_up(feature, error)
        return usual(ctx, *args, **params) if results is None else results

    mlir.register_lowering(primitive, rule, platform=platform, inline=inline)


class _BorrowedRules(dict[Any, Any]):
    """The lowering rules of the platform, looked up on demand so that primitives defined later get theirs too."""

    def __contains__(self, primitive: Any) -> bool:
        if not super().__contains__(primitive) and (entry := self._borrow(primitive)):
            self[primitive] = entry
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401

    @staticmethod
    def _borrow(primitive: Any) -> Any:
        if primitive in mlir._lowerings and primitive.name not in _LAPACK_PRIMITIVES:
            return None
        return mlir._platform_specific_lowerings["cpu"].get(primitive)


@patch("linear algebra and other CPU rules under the name hotforge", *_TABLES)
def borrow_cpu_rules(setup: Setup) -> None:
    tables = mlir._platform_specific_lowerings
    tables[PLUGIN] = _BorrowedRules(tables[PLUGIN])
    # XLA has these collectives on GPUs alone.
    for primitive, entry in tables["cuda"].items():
        if primitive.name in ("pbroadcast", "pbroadcast_dynamic"):
            tables[setup.platform].setdefault(primitive, entry)


@patch("its faster products and factorisations", *_OVERRIDING, when=lambda setup: setup.passes_as_cpu)
def prefer_generic_rules(_: Setup) -> None:
    for primitive in list(mlir._platform_specific_lowerings["cpu"]):
        if primitive.name in _GENERIC_PRIMITIVES and (generic := mlir._lowerings.get(primitive)):
            _override("cpu", primitive, generic.rule, prefer_generic_rules.feature, generic.inline)


def _own_op(name: str, ctx: Any, operands: Any, **attributes: str | int) -> Any:
    from jaxlib.mlir.dialects import stablehlo

    call = stablehlo.CustomCallOp([_tensor(aval.shape, aval) for aval in ctx.avals_out], operands, f"hotforge.{name}")
    for key, value in attributes.items():
        call.attributes[key] = mlir.ir.StringAttr.get(value) if isinstance(value, str) else mlir.i64_attr(value)
    return call.results


def _tensor(shape: Any, aval: Any) -> Any:
    return mlir.ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(aval.dtype))


def _elementwise(name: str, ctx: Any, *operands: Any, **_: Any) -> Any:
    from jaxlib.mlir.dialects import stablehlo

    shape = ctx.avals_out[0].shape
    broadcast = [
        x
        if aval.shape == shape
        else stablehlo.broadcast_in_dim(_tensor(shape, aval), x, list(range(len(shape) - aval.ndim, len(shape))))
        for x, aval in zip(operands, ctx.avals_in, strict=True)
    ]
    return [stablehlo.logistic(*broadcast)] if name == "logistic" else _own_op(name, ctx, broadcast)


def _digamma(ctx: Any, x: Any, **_: Any) -> Any:
    """CHLO's is NaN at zero. Since it has had an implementation of its own, JAX's is infinite there."""
    (value,) = _own_op("digamma", ctx, [x])
    if importlib.util.find_spec("jax._src.lax.digamma") is None:
        return [value]
    at_zero = mlir.lower_fun(lambda x, y: jax.lax.select(x == 0, -1 / x, y), multiple_results=False)
    return at_zero(ctx.replace(avals_in=[*ctx.avals_in] * 2), x, value)


def _cumulative(combiner: str, ctx: Any, x: Any, *, axis: int, reverse: bool) -> Any:
    return _own_op("scan", ctx, [x], dimension=axis, combiner=combiner, reverse=int(reverse))


def _where_it_fits(rule: Rule, ctx: Any, *args: Any, takes_complex: bool = False, **params: Any) -> Any:
    symbolic = any(jax.export.is_symbolic_dim(size) for aval in ctx.avals_in for size in aval.shape)
    fits = not symbolic and (takes_complex or ctx.avals_in[0].dtype.kind != "c")
    return rule(ctx, *args, **params) if fits else None


@patch(
    "its own random numbers, scans, LU and error functions",
    *_OVERRIDING,
    "jax._src.random.threefry2x32:threefry2x32_p",
    "jaxlib.mlir.dialects.stablehlo:CustomCallOp",
)
def keep_ops_whole(setup: Setup) -> None:
    """That saves JAX lowering hundreds of ops, and hotforge reading them."""
    from jax._src.random.threefry2x32 import threefry2x32_p

    rules: dict[Any, Rule] = {
        primitive: functools.partial(_where_it_fits, functools.partial(_elementwise, primitive.name))
        for primitive in (
            threefry2x32_p,
            jax.lax.erf_p,
            jax.lax.erfc_p,
            jax.lax.erf_inv_p,
            jax.lax.lgamma_p,
            jax.lax.logistic_p,
        )
    }
    rules[jax.lax.digamma_p] = functools.partial(_where_it_fits, _digamma)
    for name, combiner in _CUMULATIVE.items():
        rules[getattr(jax.lax, f"{name}_p")] = functools.partial(
            _where_it_fits, functools.partial(_cumulative, combiner), takes_complex=combiner == "add"
        )
    rules[jax.lax.linalg.lu_p] = functools.partial(
        _where_it_fits, lambda ctx, x: _own_op("lu", ctx, [x]), takes_complex=True
    )
    for primitive, rule in rules.items():
        _override(setup.platform, primitive, rule, keep_ops_whole.feature)


@patch("custom_partitioning", "jax._src.custom_partitioning:custom_partitioning_p")
def inline_custom_partitioning(setup: Setup) -> None:
    """The user's rule only says how to split the function, so hotforge's partitioner can take its body instead."""
    from jax._src.custom_partitioning import custom_partitioning_p

    def rule(ctx: Any, *operands: Any, call: Any, **_: Any) -> Any:
        from jax.extend.core import jaxpr_as_fun

        return mlir.lower_fun(jaxpr_as_fun(call), multiple_results=True)(ctx, *operands)

    mlir.register_lowering(custom_partitioning_p, rule, platform=setup.platform)


@patch("layout constraints", "jax._src.interpreters.pxla:_get_layouts_from_executable")
def take_layouts_as_hints(_: Setup) -> None:
    """Every array here is row-major, and says so. JAX would assert that it has the layout that was asked for."""
    from jax._src.interpreters import pxla

    parameters = list(inspect.signature(pxla._get_layouts_from_executable).parameters)
    wanted = [parameters.index(name) for name in ("in_layouts", "out_layouts")]

    @wraps(pxla, "_get_layouts_from_executable")
    def layouts(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*([None] * len(x) if i in wanted else x for i, x in enumerate(args)), **kwargs)


@patch("donation", "jax._src.interpreters.mlir:_platforms_with_donation", when=lambda setup: not setup.passes_as_cpu)
def allow_donation(_: Setup) -> None:
    from jax._src.interpreters.mlir import _platforms_with_donation

    _platforms_with_donation.append(PLUGIN)


# Later releases do this themselves.
@patch(
    "faster lowering", "jax._src.interpreters.mlir:make_ir_context", when=lambda _: jax.__version_info__ <= (0, 11, 0)
)
def reuse_ir_contexts(_: Setup) -> None:
    """A new MLIR context costs more than compiling a small program. One never frees its constants, so it is retired."""
    from jax._src.interpreters import mlir as private_mlir

    recent = threading.local()

    @wraps(private_mlir, "make_ir_context")
    def make(original: Callable[[], Any]) -> Any:
        recent.uses = getattr(recent, "uses", -1) + 1
        if recent.uses % _PROGRAMS_PER_CONTEXT == 0:
            recent.context = original()
        return recent.context
