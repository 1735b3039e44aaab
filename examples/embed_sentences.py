"""Embed sentences with the published MiniLM ONNX model, and rank the others by their likeness to the first.

pip install huggingface_hub "tokenizers<1"
python examples/embed_sentences.py "How do I bake bread?" "Knead the dough." "Restart the router."
"""

import argparse

import numpy as np
from hotforge.onnx import InferenceSession
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
LONGEST = 256
SENTENCES = [
    "How can I make my program run faster?",
    "The cat slept on the windowsill all afternoon.",
    "A profiler shows where the code spends its time.",
    "Bread needs an hour to rise.",
    "Compilers optimise hot loops for speed.",
]


def embed(session: InferenceSession, tokenizer: Tokenizer, sentences: list[str]) -> NDArray[np.float32]:
    """The mean of each sentence's token vectors, scaled to length 1."""
    encodings = [tokenizer.encode(sentence) for sentence in sentences]
    lengths = [min(sum(encoding.attention_mask), LONGEST) for encoding in encodings]
    ids = np.zeros((len(sentences), max(lengths)), np.int64)
    mask = np.zeros_like(ids)
    for row, (encoding, length) in enumerate(zip(encodings, lengths, strict=True)):
        ids[row, :length] = encoding.ids[:length]
        mask[row, :length] = 1
    (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = np.einsum("btf,bt->bf", tokens, mask.astype(np.float32))
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by their likeness to the first.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args().sentences
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    vectors = embed(session, Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")), sentences)
    likeness = vectors @ vectors[0]
    for index in np.argsort(-likeness):
        print(f"{likeness[index]:6.3f}  {sentences[index]}")


if __name__ == "__main__":
    main()
