"""`random_model.py TOKENIZER LAYERS FILE` writes a small Llama with random weights, for llama.cpp."""

import json
import sys
from pathlib import Path

import gguf
import numpy

WIDTH, HEADS, HIDDEN = 64, 2, 4096


def main(tokenizer, layers, path):
    model = json.loads(Path(tokenizer).read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    writer = gguf.GGUFWriter(f"{path}.part", "llama")
    writer.add_context_length(2048)
    writer.add_block_count(int(layers))
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])

    shapes = {"token_embd": (len(tokens), WIDTH), "output_norm": (WIDTH,)}
    of_a_layer = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
    of_a_layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, HIDDEN)}
    of_a_layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(int(layers)) for name, shape in of_a_layer.items()}
    random = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    Path(f"{path}.part").replace(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
