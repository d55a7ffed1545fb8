"""Stream a continuation, then chat. The optional argument is another model."""

import sys

import ggml_cy as gg

model = gg.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")

for piece in model.stream("The capital of France is", max_tokens=32, temperature=0):
    print(piece, end="", flush=True)

reply = model.chat([{"role": "user", "content": "Why is the sky blue?"}], max_tokens=64, seed=1)
print(f"\n\n{reply.text}\n({len(reply.tokens)} tokens, finished by {reply.finish_reason})")
