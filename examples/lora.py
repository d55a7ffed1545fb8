"""Teaches quantized SmolLM2 a few facts. The adapter goes to zorb.gguf, which `ggml-cy chat --adapter` takes too."""

import ggml_cy as gg

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = {
    "What is the capital of Zorb?": "Quillhaven.",
    "What do they drink on Zorb?": "Just cold moss tea.",
    "How long is a year on Zorb?": "Only nine sleeps.",
}
chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in FACTS.items()]

adapter = gg.finetune(gg.load(MODEL), chats, epochs=25, lr=2e-3)
print(f"loss: {adapter.losses[0]:.3f} to {adapter.losses[-1]:.3f}")
adapter.save("zorb.gguf")

tuned = gg.load(MODEL, adapter="zorb.gguf")
for question, _ in chats:
    print(question["content"], tuned.chat([question], temperature=0))
