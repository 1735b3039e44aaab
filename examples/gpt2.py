"""Generate text with the published GPT-2 weights, in plain JAX.

pip install huggingface_hub safetensors "tokenizers<1"
JAX_PLATFORMS=hotforge python examples/gpt2.py "The cores of a processor"
JAX_PLATFORMS=hotforge,cpu python examples/gpt2.py --compare    # checks the tokens against XLA:CPU
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import Tokenizer

MODEL = "openai-community/gpt2"
LAYERS, HEADS, WIDTH = 12, 12, 768

Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]


def norm(weights: Weights, name: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def next_token(weights: Weights, cache: Cache, token: Array, position: Array) -> tuple[Array, Cache]:
    x = weights["wte.weight"][token] + weights["wpe.weight"][position]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        block = f"h.{layer}"
        q, k, v = linear(weights, f"{block}.attn.c_attn", norm(weights, f"{block}.ln_1", x)).reshape(3, HEADS, -1)
        keys, values = keys.at[position].set(k), values.at[position].set(v)
        scores = jnp.einsum("hd,thd->ht", q, keys) / np.sqrt(WIDTH // HEADS)
        attention = jax.nn.softmax(jnp.where(jnp.arange(len(keys)) <= position, scores, -jnp.inf))
        x += linear(weights, f"{block}.attn.c_proj", jnp.einsum("ht,thd->hd", attention, values).ravel())
        hidden = jax.nn.gelu(linear(weights, f"{block}.mlp.c_fc", norm(weights, f"{block}.ln_2", x)))
        x += linear(weights, f"{block}.mlp.c_proj", hidden)
        updated.append((keys, values))
    return (weights["wte.weight"] @ norm(weights, "ln_f", x)).argmax(), updated


@partial(jax.jit, static_argnames="count")
def generate(weights: Weights, prompt: Array, count: int) -> Array:
    def step(position: Array, state: tuple[Array, Cache]) -> tuple[Array, Cache]:
        tokens, cache = state
        token, cache = next_token(weights, cache, tokens[position], position)
        return tokens.at[position + 1].set(jnp.where(position + 1 < len(prompt), tokens[position + 1], token)), cache

    tokens = jnp.pad(prompt, (0, count))
    empty = jnp.zeros((len(tokens), HEADS, WIDTH // HEADS))
    return lax.fori_loop(0, len(tokens) - 1, step, (tokens, [(empty, empty)] * LAYERS))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The cores of a processor")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--compare", action="store_true")
    options = parser.parse_args()
    devices = [jax.devices()[0], *(jax.devices("cpu")[:1] if options.compare else [])]
    if len(set(devices)) < len(devices):
        parser.error("--compare needs JAX_PLATFORMS=hotforge,cpu")

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    prompt = np.int32(tokenizer.encode(options.prompt).ids)
    outputs = []
    for device in devices:
        arguments = jax.block_until_ready(jax.device_put((weights, prompt), device))
        start = time.perf_counter()
        outputs.append(generate(*arguments, options.tokens).tolist())
        print(f"{device.platform} ({time.perf_counter() - start:.2f} s): {tokenizer.decode(outputs[-1])}")
    if outputs[0] != outputs[-1]:
        raise SystemExit("the tokens differ")


if __name__ == "__main__":
    main()
