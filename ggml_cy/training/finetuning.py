"""The loop of fine-tuning."""

import hashlib
import itertools
import math
import numbers
import os
from collections.abc import Iterable, Iterator

import numpy as np

from ggml_cy import nn, optim
from ggml_cy._base.checks import checked_count, checked_flag, checked_non_negative
from ggml_cy._base.errors import ArgumentError, DTypeError, StateError
from ggml_cy._base.heap import trim_heap
from ggml_cy._base.progress import progress_bar
from ggml_cy.formats.adapters import Factors
from ggml_cy.graphs.function import Function
from ggml_cy.models import LanguageModel
from ggml_cy.models.language.peft_layout import peft_layout
from ggml_cy.models.network import Network
from ggml_cy.training.adapter import Adapter, Base, check_can_save
from ggml_cy.training.batches import Packing, passes_of
from ggml_cy.training.checkpoints import Checkpoint, digest_of
from ggml_cy.training.examples import Example, Sequence, tokenized
from ggml_cy.training.factors import Pair, with_new_factors
from ggml_cy.training.losses import Loss, packing_for
from ggml_cy.training.records import Examples

MOST_RANK = 1024
WARMUP_SHARE = 0.05
KEPT_ACTIVATIONS = 1 << 29  # bytes. If a pass would keep more, it computes them again


def _split(
    examples: list[Example], held_out: list[Example] | float, random: "np.random.Generator"
) -> tuple[list[Example], list[Example]]:
    if isinstance(held_out, list):
        return examples, held_out
    count = max(1, round(held_out * len(examples))) if held_out else 0
    if count >= len(examples):
        raise ArgumentError(f"held_out={held_out} leaves none of the {len(examples)} examples to train on")
    is_held = random.permutation(len(examples)) < count
    return list(itertools.compress(examples, ~is_held)), list(itertools.compress(examples, is_held))


def _batches(examples: list[Example], batch_size: int, epochs: int, seed: int) -> Iterator[list[Sequence]]:
    for epoch in range(epochs):
        order = np.random.default_rng([seed, epoch]).permutation(len(examples))
        for start in range(0, len(order), batch_size):
            yield [sequence for i in order[start : start + batch_size] for sequence in examples[i]]


def _n_tokens(sequences: Iterable[Sequence]) -> int:
    return sum(len(sequence.ids) for sequence in sequences)


def _mean_loss(value: Function, examples: list[Example], packing: Packing) -> float:
    passes = passes_of(itertools.chain(*examples), packing)
    return float(np.mean([value(*one) for one in sorted(passes, key=lambda one: (len(one.tokens), len(one.wanted)))]))


def _would_keep_much(network: Network, examples: list[Example], batch_size: int) -> bool:
    """Roughly, a layer keeps six vectors of its width for each token, and three of its MLP's."""
    longest = max(len(sequence.ids) for example in examples for sequence in example)
    n_tokens = max(longest, min(longest * batch_size, 512))
    return 4 * n_tokens * network.n_layers * (6 * network.width + 3 * network.hidden_width) > KEPT_ACTIVATIONS


def _base_of(model: LanguageModel, network: Network, pairs: dict[str, Pair]) -> Base:
    shapes = {name: (len(up), down.shape[1]) for name, (down, up) in pairs.items()}
    all_names = {tensor.name for tensor in network.parameters().values()}
    layout = peft_layout(network, model.metadata, shapes, all_names, model.takes_pictures)
    source = os.fspath(model.recipe.source)
    is_hub_id = source.count("/") == 1 and ":" not in source and not os.path.isabs(source)
    return Base(model.metadata["general.architecture"], source if is_hub_id else "", model.path, layout)


def _digest_of_model(network: Network) -> str:
    """Of its tensors' names and types, and of the values of its vectors, which two trainings never share."""
    digest = hashlib.sha256()
    for tensor in network.parameters().values():
        digest.update(f"{tensor.name} {tensor.dtype} {tensor.shape};".encode())
        if tensor.ndim == 1:
            digest.update(tensor.raw().tobytes())
    return digest.hexdigest()


def finetune(
    model: LanguageModel,
    examples: Examples,
    *,
    rank: int = 8,
    alpha: float | None = None,
    targets: Iterable[str] | None = None,
    epochs: int = 3,
    batch_size: int = 4,
    lr: float = 5e-4,
    held_out: Examples | float | None = None,
    max_length: int | None = None,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
) -> Adapter:
    """Train a LoRA adapter for a loaded model, which stays as it is.

    `examples` is a list of conversations or texts, or a JSON Lines file of them. In a conversation, only the
    assistant's tokens count. An example that is bad, or longer than `max_length` or the context, raises before training
    starts. `held_out` is more examples, or a share of these, on which the loss is only measured.

    `targets` names the kinds of matrix to adapt, such as "attn_q" or "q_proj". By default it is all those in the layers
    but routers and experts. `alpha` is twice the rank by default. A step of AdamW takes `batch_size` examples. Its rate
    rises to `lr` over the first twentieth of the steps, and then falls to 0. Gradients are clipped to a norm of 1.

    `output` is where to `save` the result, which is then checked first. `checkpoint` is a file that is written every
    `checkpoint_seconds` and at the end. The same call goes on from it, to exactly the same result.
    """
    if not isinstance(model, LanguageModel):
        raise DTypeError(f"finetune needs a language model from load, got {type(model).__name__}")
    network = model.network_to_train()
    rank, seed = checked_count(rank, "rank", 1, MOST_RANK), checked_count(seed, "seed", 0)
    alpha = checked_non_negative(2 * rank if alpha is None else alpha, "alpha")
    epochs, batch_size = checked_count(epochs, "epochs", 1), checked_count(batch_size, "batch_size", 1)
    lr, progress = checked_non_negative(lr, "lr"), checked_flag(progress, "progress")
    if not (alpha and lr):
        raise ArgumentError("alpha and lr must be above 0")
    limit = model.context_length
    if max_length is not None:
        limit = min(limit, checked_count(max_length, "max_length", 2))
    saved = Checkpoint(checkpoint, checkpoint_seconds)

    random = np.random.default_rng(seed)
    adapted, pairs = with_new_factors(network, targets, rank, alpha / rank, random)
    base = _base_of(model, network, pairs)
    if output is not None:
        check_can_save(output, base)

    all_examples = tokenized(model, examples, "examples", limit)
    if held_out is None or isinstance(held_out, numbers.Real | float):
        training, testing = _split(all_examples, checked_non_negative(held_out or 0, "held_out", 1), random)
    else:
        training, testing = all_examples, tokenized(model, held_out, "held_out", limit)

    per_epoch = math.ceil(len(training) / batch_size)
    n_steps = epochs * per_epoch
    loss, packing = Loss(adapted, precise=model.backend.name not in ("cpu", "blas")), packing_for(network)
    optimizer = optim.AdamW(
        loss,
        list(dict.fromkeys(itertools.chain(*pairs.values()))),
        lr=optim.linear(lr, n_steps, warmup=int(WARMUP_SHARE * n_steps)),
        weight_decay=0.0,
        clip=1.0,
        precise=loss.precise,
        recompute=_would_keep_much(network, training, batch_size),
        seed=seed,
        n_threads=model.n_threads,
        backend=model.backend,
    )
    run = {"model": _digest_of_model(network), "rank": rank, "alpha": alpha, "targets": sorted(pairs), "seed": seed}
    run |= {"epochs": epochs, "batch_size": batch_size, "lr": lr}
    saved.resume(optimizer, run | {"held_out": digest_of(testing), "examples": digest_of(training)})

    def measure() -> None:
        value = Function(loss.value, n_threads=model.n_threads, backend=model.backend, cache_size=1)
        with nn.training(False):
            saved.held_out_losses.append(_mean_loss(value, testing, packing))

    if testing and not saved.held_out_losses:
        measure()
    batches = _batches(training, batch_size, epochs, seed)
    n_done = sum(map(_n_tokens, itertools.islice(batches, optimizer.n_steps)))
    total = epochs * sum(map(_n_tokens, training))
    with progress_bar("training", total, progress, initial=n_done, unit=" tokens", smoothing=0.05) as advance:
        for batch in batches:
            step_loss = float(np.mean([optimizer.accumulate(*one) for one in passes_of(batch, packing)]))
            optimizer.update()
            if not math.isfinite(step_loss + (optimizer.gradient_norm or 0)):
                raise StateError(f"the loss or its gradient is not finite at step {optimizer.n_steps}; try a lower lr")
            saved.losses.append(step_loss)
            if testing and optimizer.n_steps % per_epoch == 0:
                measure()
            saved.save_if_due(optimizer, optimizer.n_steps == n_steps)
            note = f"epoch {math.ceil(optimizer.n_steps / per_epoch)}/{epochs}, loss {np.mean(saved.losses[-10:]):.3f}"
            advance(_n_tokens(batch), note + "".join(f", held out {one:.3f}" for one in saved.held_out_losses[-1:]))

    factors = {name: Factors(down.numpy().copy(), up.numpy().copy()) for name, (down, up) in pairs.items()}
    adapter = Adapter(factors, alpha, base, saved.losses, saved.held_out_losses)
    del optimizer
    trim_heap()
    if output is not None:
        adapter.save(output)
    return adapter
