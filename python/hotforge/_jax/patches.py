"""A patch changes JAX for the sake of one feature. If JAX has moved on, that feature alone is lost."""

import dataclasses
import functools
import pkgutil
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax

PLUGIN = "hotforge"

# The features that this process goes without.
lost: list[str] = []


@dataclasses.dataclass(frozen=True)
class Setup:
    platform: str  # What devices report, and what programs are lowered for.
    without_xla: bool  # Whether XLA's own CPU back end is absent.
    client_options: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def passes_as_cpu(self) -> bool:
        return self.platform == "cpu"


@dataclasses.dataclass(frozen=True)
class Patch:
    feature: str
    names: tuple[str, ...]
    when: Callable[[Setup], bool]
    install: Callable[[Setup], None]


def patch(
    feature: str, *names: str, when: Callable[[Setup], bool] = lambda _: True
) -> Callable[[Callable[[Setup], None]], Patch]:
    """Declare a patch with each name of JAX's that it needs, now or at a later call, as `module:attribute`.

    The function does its own imports, so that a module that is gone fails nothing else.
    """
    return functools.partial(Patch, feature, names, when)


def _exists(name: str) -> bool:
    owner, _, field = name.rpartition(".")
    try:
        # A dataclass has no attribute for a field without a default.
        if ":" not in owner or field not in getattr(pkgutil.resolve_name(owner), "__dataclass_fields__", ()):
            pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


def give_up(feature: str, reason: object) -> None:
    if feature not in lost:
        lost.append(feature)
        message = f"hotforge goes without {feature} on jax {jax.__version__}: {reason}. A newer hotforge may have it."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def apply(patches: Iterable[Patch], setup: Setup) -> None:
    failures: list[tuple[str, object]] = []
    for each in patches:
        try:
            if not each.when(setup):
                continue
            if missing := [name for name in each.names if not _exists(name)]:
                raise AttributeError(f"it has no {missing[0]}")
            each.install(setup)
        except Exception as error:
            failures.append((each.feature, error))
    # Only now, since a warning may be set to raise.
    for feature, reason in failures:
        give_up(feature, reason)


def wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by a function that takes the original as its first argument."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return replace
