"""A small random Llama checkpoint, and its forward pass in NumPy."""

import json

import numpy as np
import safetensors.numpy
import tokenizers
from oracles import prose
from support import normal

import ggml_cy as gg

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n"
)
TOOL_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}"
)
VOCAB, WIDTH, HIDDEN, HEADS, KV_HEADS, LAYERS = 400, 256, 288, 4, 2, 2


def write_tokenizer(folder, template=TEMPLATE, markers=()):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [prose()[:20000]], VOCAB - 5, special_tokens=[*SPECIAL, *markers], show_progress=False
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    options = {"bos_token": SPECIAL[1], "eos_token": SPECIAL[2], "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))


def llama_weights():
    kv = WIDTH // HEADS * KV_HEADS
    layer = {
        "input_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (kv, WIDTH),
        "self_attn.v_proj": (kv, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "post_attention_layernorm": (WIDTH,),
        "mlp.gate_proj": (HIDDEN, WIDTH),
        "mlp.up_proj": (HIDDEN, WIDTH),
        "mlp.down_proj": (WIDTH, HIDDEN),
    }
    shapes = {"embed_tokens": (VOCAB, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    return {
        f"model.{name}.weight": normal(*shape, seed=seed) * 0.06 + (len(shape) == 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def write_llama(folder, template=TEMPLATE, markers=(), context_length=700):
    folder.mkdir()
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": context_length,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    safetensors.numpy.save_file(llama_weights(), folder / "model.safetensors")
    write_tokenizer(folder, template, markers)
    return folder


def llama_logits(ids):
    w = {name[6:-7]: value.astype(np.float64) for name, value in llama_weights().items()}
    n, size = len(ids), WIDTH // HEADS
    turns = np.exp(1j * np.outer(np.arange(n), 10000.0 ** (-np.arange(0, size, 2) / size)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def heads(x, rotated):
        x = x.reshape(n, -1, size).swapaxes(0, 1)
        z = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
        return np.repeat(np.concatenate([z.real, z.imag], -1) if rotated else x, HEADS // len(x), 0)

    x = w["embed_tokens"][ids]
    for layer in (f"layers.{i}." for i in range(LAYERS)):
        h = norm(x, layer + "input_layernorm")
        q, k, v = (heads(h @ w[f"{layer}self_attn.{part}_proj"].T, part != "v") for part in "qkv")
        weights = np.exp(q @ k.swapaxes(1, 2) / size**0.5) * np.tri(n)
        mixed = (weights / weights.sum(-1, keepdims=True)) @ v
        x = x + mixed.swapaxes(0, 1).reshape(n, -1) @ w[layer + "self_attn.o_proj"].T
        h = norm(x, layer + "post_attention_layernorm")
        gate, up = h @ w[layer + "mlp.gate_proj"].T, h @ w[layer + "mlp.up_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[layer + "mlp.down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T


def write_lora(path, seed=0, changes=(), **metadata):
    shapes = {"blk.0.attn_q.weight.lora_a": (3, WIDTH), "blk.0.attn_q.weight.lora_b": (WIDTH, 3)}
    shapes |= {"blk.1.attn_output.weight.lora_a": (2, WIDTH), "blk.1.attn_output.weight.lora_b": (WIDTH, 2)}
    shapes |= {"token_embd.weight.lora_a": (VOCAB, 2), "token_embd.weight.lora_b": (WIDTH, 2), **dict(changes)}
    tensors = {name: normal(*shape, seed=seed + i) / 8 for i, (name, shape) in enumerate(shapes.items()) if shape}
    keys = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    gg.write_gguf(path, tensors, keys | {"adapter.lora.alpha": np.float32(5)} | metadata)
    return path
