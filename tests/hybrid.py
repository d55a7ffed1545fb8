"""A small random model with every kind of layer state, built from public blocks, and its forward pass in NumPy."""

from dataclasses import dataclass

import numpy as np
from support import normal
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy import nn
from ggml_cy.models import Network, register

WIDTH, HEADS, KV_HEADS, HEAD_SIZE, WINDOW, SOFTCAP, CONTEXT = 64, 4, 2, 32, 70, 3.0, 640
SECTIONS = (4, 6, 6, 0)  # the pairs that turn by time, by row and by column
# A shared layer reads the keys and values of the first.
LAYOUTS = {
    "full": "full full",
    "windowed": "window full shared",
    "recurrent": "recurrent recurrent",
    "mixed": "full recurrent window shared",
}


@dataclass
class Recurrence:
    """h = 0.9 h + tanh(u + the previous token's u)."""

    project: nn.Linear
    state = nn.RecurrentState(((WIDTH,), (1, WIDTH)))

    def __call__(self, x, step, cache, *, wanted_only=False):
        y = cache.scan(self.advance, self.project(x))
        return y[step.wanted] if wanted_only else y

    def advance(self, states, u):
        h, previous = states
        drive = gg.tanh(u + gg.concatenate([previous, u], 1)[:, :-1])
        outputs = [h := 0.9 * h + drive[:, t] for t in range(u.shape[1])]
        return gg.stack(outputs, 1), (h, u[:, -1:])


@register
class Hybrid(Network):
    name = "hybrid"

    def __init__(self, settings, weights):
        super().__init__(settings, weights)
        self.kinds = settings.get("layout", str).split()
        self.norm = weights.rms_norm("norm", WIDTH, 1e-5)
        self.head_norm = weights.rms_norm("head_norm", HEAD_SIZE, 1e-5)
        blocks = []
        for i, kind in enumerate(self.kinds):
            parts = {name: weights.linear(f"blk.{i}.{name}", *shape) for name, shape in matrices(kind).items()}
            mlp = nn.GatedMLP(parts["gate"], parts["up"], parts["down"], gg.relu)
            blocks.append(nn.Block(self.norm, self.mixer(kind, parts), self.norm, mlp))
        self.decoder = nn.Decoder(blocks, self.norm)

    def mixer(self, kind, parts):
        if kind == "recurrent":
            return Recurrence(parts["u"])
        return nn.Attention(
            [parts[name] for name in "qkv" if name in parts],
            parts["out"],
            n_heads=HEADS,
            n_kv_heads=KV_HEADS,
            head_size=HEAD_SIZE,
            rotary=nn.Rotary("halves", sections=SECTIONS),
            two_way=True,
            q_norm=self.head_norm,
            k_norm=self.head_norm,
            window=None if kind == "full" else WINDOW,
            softcap=SOFTCAP,
            kv_layer=0 if kind == "shared" else None,
        )

    def layer_states(self):
        return self.decoder.states

    def __call__(self, step, caches):
        x = nn.Embedding(self.embedding, 8.0)(step.tokens)
        if step.pictures:
            x = gg.where(step.pictures.mask, step.pictures.rows[:, 0], x)
        return self.output(self.decoder(x, step, caches))

    @classmethod
    def import_checkpoint(cls, config, weights):
        raise gg.UnsupportedError("this model has no checkpoints")


def matrices(kind):
    mlp = {"gate": (96, WIDTH), "up": (96, WIDTH), "down": (WIDTH, 96)}
    if kind == "recurrent":
        return mlp | {"u": (WIDTH, WIDTH)}
    stored = {} if kind == "shared" else dict.fromkeys("kv", (KV_HEADS * HEAD_SIZE, WIDTH))
    return mlp | stored | {"q": (HEADS * HEAD_SIZE, WIDTH), "out": (WIDTH, HEADS * HEAD_SIZE)}


def hybrid_weights(layout):
    shapes = {"token_embd": (VOCAB, WIDTH), "output": (VOCAB, WIDTH), "norm": (WIDTH,), "head_norm": (HEAD_SIZE,)}
    for i, kind in enumerate(layout.split()):
        shapes |= {f"blk.{i}.{name}": shape for name, shape in matrices(kind).items()}
    return {name: normal(*shape, seed=i) * 0.12 + (len(shape) == 1) for i, (name, shape) in enumerate(shapes.items())}


def write_hybrid(path, layout, tokenizer_from, dtype="f32"):
    settings = {"context_length": CONTEXT, "embedding_length": WIDTH, "feed_forward_length": 96, "layout": layout}
    settings |= {"block_count": len(layout.split()), "attention.head_count": HEADS}
    metadata = {key: value for key, value in gg.GGUF(tokenizer_from).metadata.items() if key.startswith("tokenizer.")}
    metadata |= {"general.architecture": "hybrid", **{f"hybrid.{key}": value for key, value in settings.items()}}
    tensors = {
        f"{name}.weight": gg.Context().tensor(values, dtype if values.ndim == 2 else "f32")
        for name, values in hybrid_weights(layout).items()
    }
    gg.write_gguf(path, tensors, metadata)
    return path


def _places(n, pictures):
    """Each token's time, row and column, and the last token that it sees."""
    places, ends, position = [], np.arange(n), 0
    by_start = {span.start: span for span, _ in pictures}
    while len(places) < n:
        span = by_start.get(len(places))
        if span and span.is_two_way:
            ends[span.start : span.stop] = span.stop - 1
        grid = span.grid if span and span.grid else (1, 1)
        places += [(position, position + row, position + column) for row, column in np.ndindex(grid)]
        position += max(grid)
    return np.array(places), ends


def hybrid_logits(layout, ids, pictures=()):
    """`pictures` has spans, each with its rows."""
    w = {name: values.astype(np.float64) for name, values in hybrid_weights(layout).items()}
    n, half = len(ids), HEAD_SIZE // 2
    places, ends = _places(n, pictures)
    turns = np.exp(1j * np.repeat(places, SECTIONS[:3], 1) * 10000.0 ** (-np.arange(half) / half))
    is_seen = np.arange(n) <= ends[:, None]

    def norm(x, name="norm"):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def heads(x):
        x = x.reshape(n, -1, HEAD_SIZE).swapaxes(0, 1)
        return np.repeat(x, HEADS // len(x), 0)

    def positioned(x):
        x = norm(heads(x), "head_norm")
        z = (x[..., :half] + 1j * x[..., half:]) * turns
        return np.concatenate([z.real, z.imag], -1)

    x, stored = w["token_embd"][ids] * 8, {}
    for span, rows in pictures:
        x[span.start : span.stop] = rows[:, 0]
    for i, kind in enumerate(layout.split()):
        m, h = {name: w[f"blk.{i}.{name}"].T for name in matrices(kind)}, norm(x)
        if kind == "recurrent":
            u = h @ m["u"]
            decay = np.tril(0.9 ** np.abs(np.subtract.outer(np.arange(n), np.arange(n))))
            x = x + decay @ np.tanh(u + np.vstack([0 * u[:1], u[:-1]]))
        else:
            k, v = stored[i] = stored[0] if kind == "shared" else (positioned(h @ m["k"]), heads(h @ m["v"]))
            scores = SOFTCAP * np.tanh(positioned(h @ m["q"]) @ k.swapaxes(1, 2) / HEAD_SIZE**0.5 / SOFTCAP)
            weights = np.exp(scores) * (is_seen - (kind != "full") * np.tri(n, k=-WINDOW))
            x = x + (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(n, -1) @ m["out"]
        h = norm(x)
        x = x + (np.maximum(h @ m["gate"], 0) * (h @ m["up"])) @ m["down"]
    return norm(x) @ w["output"].T
