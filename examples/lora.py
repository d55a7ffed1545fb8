"""Teaches quantized SmolLM2 a few facts through a low-rank adapter, saves that, and chats with it.

The model's own weights stay as they are. The adapter goes to zorb.gguf, which `ggml-cy chat --adapter` takes too.
"""

import numpy as np
from tqdm import trange

import ggml_cy as gg

MODEL, RANK, LENGTH, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 36, 25
FACTS = {
    "What is the capital of Zorb?": "Quillhaven.",
    "What do they drink on Zorb?": "Just cold moss tea.",
    "How long is a year on Zorb?": "Only nine sleeps.",
}

model = gg.load(MODEL, quantize="q8_0")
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


def messages(question: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]


def show_answers(title: str, model: gg.LanguageModel) -> None:
    for question in FACTS:
        print(f"{title}: {question} {model.chat(messages(question), temperature=0, max_tokens=16).text!r}")


tokens, labels = [], []
for question, answer in FACTS.items():
    asked = model.chat_ids(messages(question))
    answered = [*model.tokenizer.encode(answer), model.tokenizer.eos_id]
    tokens.append(padded(asked + answered[:-1], 0))
    labels.append(padded([-1] * (len(asked) - 1) + answered, -1))  # only the answers count

show_answers("before", model)
loss = gg.cross_entropy(forward(ctx.tensor(tokens)), labels)
optimizer = gg.optim.AdamW(loss, [factor for pair in adapters.values() for factor in pair], lr=3e-3)
losses = [optimizer.step() for _ in trange(STEPS)]
print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")

factors = {
    f"{name}.lora_{half}": factor for name, pair in adapters.items() for half, factor in zip("ab", pair, strict=True)
}
metadata = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
gg.write_gguf("zorb.gguf", factors, metadata | {"adapter.lora.alpha": np.float32(RANK)})  # a scale of alpha / rank
show_answers("after", gg.load(MODEL, quantize="q8_0", adapter="zorb.gguf"))
