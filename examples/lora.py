"""Teaches quantized SmolLM2 a few facts through a low-rank adapter, saves that, and chats with it.

The model's own weights stay as they are. The adapter goes to zorb.gguf, which `ggml-cy chat --adapter` takes too.
"""

import numpy as np
from tqdm import trange

import ggml_cy as gg
from ggml_cy import nn

MODEL, RANK, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 25
FACTS = {
    "What is the capital of Zorb?": "Quillhaven.",
    "What do they drink on Zorb?": "Just cold moss tea.",
    "How long is a year on Zorb?": "Only nine sleeps.",
}


def messages(question: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]


def show_answers(title: str, model: gg.LanguageModel) -> None:
    for question in FACTS:
        print(f"{title}: {question} {model.chat(messages(question), temperature=0, max_tokens=16).text!r}")


model = gg.load(MODEL, quantize="q8_0")
show_answers("before", model)

# Give the model's own network a pair of factors beside each matrix of queries and of values.
file = gg.GGUF(model.path)
network = gg.models.build_network(file.metadata, file.tensors, file.path)
ctx, random = gg.Context(), np.random.default_rng(0)
layers, factors = {}, {}
for path, module in network.modules().items():
    if isinstance(module, nn.Linear) and module.weight.name.endswith(("attn_q.weight", "attn_v.weight")):
        n_outputs, n_inputs = module.weight.shape
        down = ctx.variable(random.normal(0, n_inputs**-0.5, (RANK, n_inputs)))
        up = ctx.zeros((n_outputs, RANK))  # so that at first nothing changes
        layers[path] = nn.LoRALinear(module, down, up)
        factors[f"{module.weight.name}.lora_a"] = down
        factors[f"{module.weight.name}.lora_b"] = up
network = network.replaced(layers)

# The conversations go end to end, and each token sees only its own. Only the answers count in the loss.
tokens, positions, starts, wanted, labels = [], [], [], [], []
for question, answer in FACTS.items():
    asked = model.chat_ids(messages(question))
    answered = [*model.tokenizer.encode(answer), model.tokenizer.eos_id]
    ids = asked + answered[:-1]
    starts += [len(tokens)] * len(ids)
    positions += range(len(ids))
    tokens += ids
    wanted += range(len(tokens) - len(answered), len(tokens))
    labels += answered

slots = list(range(len(tokens)))
step = nn.Step(*(ctx.tensor(values, "i32") for values in (tokens, positions, slots, starts, wanted)))
logits = network(step, [nn.NoCache(causal=True, starts=step.starts)] * network.n_layers)
optimizer = gg.optim.AdamW(gg.cross_entropy(logits, labels), list(factors.values()), lr=3e-3)
losses = [optimizer.step() for _ in trange(STEPS)]
print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")

metadata = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
gg.write_gguf("zorb.gguf", factors, metadata | {"adapter.lora.alpha": np.float32(RANK)})  # a scale of alpha / rank
show_answers("after", gg.load(MODEL, quantize="q8_0", adapter="zorb.gguf"))
