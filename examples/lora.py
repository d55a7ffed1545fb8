"""Teaches quantized SmolLM2 a few facts through low-rank adapters. The model's own weights stay as they are."""

import numpy as np
from tqdm import trange

import ggml_cy as gg

RANK, LENGTH, STEPS = 8, 16, 40
FACTS = {
    "The capital of the planet Zorb is": " Quillhaven.",
    "The favourite drink on Zorb is": " cold moss tea.",
    "A year on Zorb lasts": " nine sleeps.",
}

model = gg.load("HuggingFaceTB/SmolLM2-135M-Instruct", quantize="q8_0")
weights = dict(gg.GGUF(model.path).tensors)
settings = {key.removeprefix("llama."): value for key, value in model.metadata.items()}
ctx, random, adapters = gg.Context(), np.random.default_rng(0), {}

for name, weight in weights.items():
    if name.endswith(("attn_q.weight", "attn_v.weight")):
        n_outputs, n_inputs = weight.shape  # one factor starts at zero, so at first nothing changes
        adapters[name] = ctx.variable(random.normal(0, n_inputs**-0.5, (RANK, n_inputs))), ctx.zeros((n_outputs, RANK))


def linear(x: gg.Tensor, name: str) -> gg.Tensor:
    y = x @ weights[f"{name}.weight"].T
    if f"{name}.weight" not in adapters:
        return y
    down, up = adapters[f"{name}.weight"]
    return y + x @ down.T @ up.T


def norm(x: gg.Tensor, name: str) -> gg.Tensor:
    return gg.rms_norm(x, weights[f"{name}.weight"], eps=settings["attention.layer_norm_rms_epsilon"])


def forward(tokens: gg.Tensor) -> gg.Tensor:
    """From (texts, LENGTH) to logits of (texts, LENGTH, vocabulary)."""
    x = gg.get_rows(weights["token_embd.weight"], tokens)
    for block in (f"blk.{i}" for i in range(settings["block_count"])):
        h = norm(x, f"{block}.attn_norm")
        q, k, v = (
            linear(h, f"{block}.attn_{part}").reshape(*tokens.shape, -1, settings["attention.key_length"])
            for part in "qkv"
        )
        q, k = (gg.rope(part, np.arange(LENGTH), freq_base=settings["rope.freq_base"]) for part in (q, k))
        mixed = gg.attention(*(part.swapaxes(1, 2) for part in (q, k, v)), causal=True)
        x = x + linear(mixed.swapaxes(1, 2).reshape(x.shape), f"{block}.attn_output")
        h = norm(x, f"{block}.ffn_norm")
        x = x + linear(gg.silu(linear(h, f"{block}.ffn_gate")) * linear(h, f"{block}.ffn_up"), f"{block}.ffn_down")
    return linear(norm(x, "output_norm"), "token_embd")


def padded(ids: list[int], filler: int) -> list[int]:
    return ids + [filler] * (LENGTH - len(ids))


def show_answers(title: str) -> None:
    plan = gg.Graph(forward(ctx.input((1, LENGTH), "i32", name="tokens")).argmax(-1)).plan()
    for question in FACTS:
        ids = model.tokenizer.encode(question)
        while len(ids) < LENGTH and not model.tokenizer.decode(ids).endswith("."):
            ids.append(int(plan.compute({"tokens": [padded(ids, 0)]})[0][0, len(ids) - 1]))
        print(f"{title}: {model.tokenizer.decode(ids)!r}")


tokens, labels = [], []
for question, answer in FACTS.items():
    asked, ids = len(model.tokenizer.encode(question)), model.tokenizer.encode(question + answer)
    tokens.append(padded(ids[:-1], 0))
    labels.append(padded([-1] * (asked - 1) + ids[asked:], -1))  # only the answers count

show_answers("before")
loss = gg.cross_entropy(forward(ctx.tensor(tokens)), labels)
optimizer = gg.optim.AdamW(loss, [factor for pair in adapters.values() for factor in pair], lr=3e-3)
losses = [optimizer.step() for _ in trange(STEPS)]
print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")
show_answers("after")
