"""Generate text with SmolLM2 in 4 bits. The first run writes the model, in the ops of onnxruntime's model builder.

pip install huggingface_hub onnx safetensors "tokenizers<1"
python examples/generate_text.py "What is the capital of France?"
"""

import argparse
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from hotforge.onnx import InferenceSession
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
LONGEST = 2048
CACHE_STEP = 128
"""The cache grows by this many tokens at a time, so that most tokens find their shapes compiled."""

Array = NDArray[Any]


def quantise(matrix: Array) -> list[Array]:
    """The codes, scales and zero points of each block of each row. Two codes share a byte."""

    def paired(codes: Array) -> Array:
        codes = np.pad(codes.astype(np.uint8), [(0, 0), (0, codes.shape[1] % 2)])
        return codes[:, ::2] | codes[:, 1::2] << 4

    blocks = matrix.astype(np.float32).reshape(len(matrix), -1, BLOCK)
    low, high = blocks.min(2, initial=0), blocks.max(2, initial=1e-12)
    scales = (high - low) / 15
    zeros = np.round(-low / scales)
    codes = np.clip(np.round(blocks / scales[..., None]) + zeros[..., None], 0, 15)
    return [paired(codes.reshape(matrix.shape)), scales, paired(zeros)]


def build(config: Mapping[str, Any], weights: Mapping[str, Array]) -> onnx.ModelProto:
    """A Llama decoder that gives the logits of its last token."""
    graph = helper.make_graph([], "decoder", [], [])
    heads = {"num_heads": config["num_attention_heads"], "kv_num_heads": config["num_key_value_heads"]}
    depth = config["hidden_size"] // heads["num_heads"]

    def constant(array: Array) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"w{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def add(op: str, *inputs: str | Array, more: tuple[str, ...] = (), name: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else constant(x) for x in inputs]
        domain, _, op = op.rpartition(".")
        name = name or f"v{len(graph.node)}"
        graph.node.append(helper.make_node(op, names, [name, *more], domain=domain, **attributes))
        return name

    def linear(x: str, matrix: Array, name: str = "") -> str:
        codes, *rest = quantise(matrix)
        shape = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": 4, "block_size": BLOCK}
        return add("com.microsoft.MatMulNBits", x, codes.reshape(len(codes), -1, BLOCK // 2), *rest, name=name, **shape)

    def norm(x: str, name: str) -> str:
        scale = weights[f"{name}.weight"].astype(np.float32)
        return add("SimplifiedLayerNormalization", x, scale, epsilon=config["rms_norm_eps"])

    graph.input.append(helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, "new"]))
    graph.input.append(helper.make_tensor_value_info("total", TensorProto.INT32, [1]))
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, None]))
    last = add("Sub", "total", np.array(1, np.int32))
    angles = np.outer(np.arange(LONGEST), config["rope_theta"] ** -np.linspace(0, 1, depth // 2, endpoint=False))
    tables = [constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
    embeddings = weights["model.embed_tokens.weight"]
    codes, *rest = quantise(embeddings)
    x = add("com.microsoft.GatherBlockQuantized", codes, "tokens", *rest, bits=4, block_size=BLOCK)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        own = {name.split(".")[-2]: matrix for name, matrix in weights.items() if name.startswith(f"{at}.")}
        past, present = ((f"{when}.{layer}.key", f"{when}.{layer}.value") for when in ("past", "present"))
        for ports, names, size in [(graph.input, past, "past"), (graph.output, present, "present")]:
            shape = [1, heads["kv_num_heads"], size, depth]
            ports.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names)
        packed = linear(norm(x, f"{at}.input_layernorm"), np.concatenate([own[f"{part}_proj"] for part in "qkv"]))
        operands = packed, "", "", *past, last, "total", *tables
        mixed = add("com.microsoft.GroupQueryAttention", *operands, more=present, do_rotary=1, **heads)
        x = add("Add", x, linear(mixed, own["o_proj"]))
        h = norm(x, f"{at}.post_attention_layernorm")
        gate = add("com.microsoft.QuickGelu", linear(h, own["gate_proj"]), alpha=1.0)
        x = add("Add", x, linear(add("Mul", gate, linear(h, own["up_proj"])), own["down_proj"]))
    linear(norm(add("Gather", x, np.array([-1]), axis=1), "model.norm"), embeddings, "logits")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def generate(session: InferenceSession, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again."""
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[2:]}
    new, total = prompt, len(prompt)
    while total <= LONGEST:
        if (room := total + -total % CACHE_STEP - next(iter(cache.values())).shape[2]) > 0:
            cache = {name: np.pad(x, [(0, 0), (0, 0), (0, room), (0, 0)]) for name, x in cache.items()}
        logits, *present = session.run(None, {"tokens": [new], "total": [total], **cache})
        cache = dict(zip(cache, present, strict=True))
        new, total = [int(logits.argmax())], total + 1
        yield new[0]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Answer a question with a 4-bit language model.")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--file", type=Path, default=Path("smollm2_q4.onnx"), help="where the model is kept")
    options = parser.parse_args()
    if not options.file.exists():
        config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
        onnx.save(build(config, load_file(hf_hub_download(MODEL, "model.safetensors"))), options.file)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(f"<|im_start|>user\n{options.question}<|im_end|>\n<|im_start|>assistant\n").ids
    start, answer = time.perf_counter(), []
    for token in generate(InferenceSession(options.file), prompt):
        if token == tokenizer.token_to_id("<|im_end|>") or len(answer) == options.tokens:
            break
        answer.append(token)
    print(tokenizer.decode(answer))
    print(f"\n{len(answer)} tokens in {time.perf_counter() - start:.1f} s, with loading")


if __name__ == "__main__":
    main()
