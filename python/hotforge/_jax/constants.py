"""The arrays that a function closes over. JAX passes the larger ones to its program, ahead of the arguments."""

from typing import Any

import jax
import numpy as np


def hoisted_bytes(lowered: Any) -> list[bytes]:
    """If JAX keeps them elsewhere, there are none here, and the program is refused for its number of parameters."""
    arrays = [jax.device_put(x) for x in getattr(getattr(lowered, "_lowering", None), "const_args", ())]
    plain = (jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x for x in arrays)
    return [np.asarray(x).tobytes() for x in plain]
