"""From conversations and texts to tokens, and which of those count in the loss."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError, ContextOverflow, UnsupportedError
from ggml_cy.models import LanguageModel
from ggml_cy.models.language.pictures import blaming
from ggml_cy.text.messages import checked_messages, pictures_in
from ggml_cy.text.tools import checked_tools
from ggml_cy.training.records import Conversation, Examples, Text, example_in, with_places

ROLES = ("system", "developer", "user", "assistant", "tool")


class Sequence(NamedTuple):
    ids: NDArray[np.int32]
    counts: NDArray[np.bool_]  # for each id, whether the model learns to predict it. Never the first


Example = list[Sequence]  # usually one


def _sequence(ids: list[int], n_given: int) -> Sequence:
    return Sequence(np.array(ids, np.int32), np.arange(len(ids)) >= max(n_given, 1))


def _from_text(model: LanguageModel, text: Text, limit: int) -> Example:
    """It ends with the token at which generation stops."""
    tokenizer = model.tokenizer
    if not text.completion.strip():
        raise ArgumentError("the text is empty")
    tokenizer.refuse_hopeless(text.prompt + text.completion, limit, parse_special=True)
    ids = tokenizer.encode_prompt(text.prompt + text.completion)
    if tokenizer.eos_id is not None and ids[-1] not in tokenizer.end_ids:
        ids.append(tokenizer.eos_id)
    given = tokenizer.encode_prompt(text.prompt) if text.prompt else []
    pairs = zip(given, ids, strict=False)  # a token that reaches into the completion counts
    return [_sequence(ids, next((i for i, (one, other) in enumerate(pairs) if one != other), len(given)))]


def _counts(message: Mapping[str, object], number: int) -> bool:
    """OpenAI's files leave out a turn by its weight."""
    if message["role"] not in ROLES:
        raise ArgumentError(f"messages[{number}] has the role {message['role']!r:.40}; expected {', '.join(ROLES)}")
    if message["role"] != "assistant":
        return False
    if (weight := message.get("weight", 1)) not in (0, 1):
        raise UnsupportedError(f"messages[{number}].weight must be 0 or 1, got {weight!r:.40}")
    if weight and not (str(message["content"]).strip() or "tool_calls" in message):
        raise ArgumentError(f"messages[{number}] is an empty answer")
    return bool(weight)


def _from_conversation(model: LanguageModel, conversation: Conversation) -> Example:
    """Each answer follows exactly the prompt that `chat` would make for it.

    Answers share a sequence as long as each prompt starts with the one before and its answer. That fails where a
    template drops the reasoning of earlier turns, for one.
    """
    messages, tools = checked_messages(conversation.messages), checked_tools(conversation.tools)
    if pictures := pictures_in(messages):
        raise UnsupportedError(f"{pictures[0].place} is a picture, but only text can be trained on")
    template = model.chat_template(bool(tools), conversation.template_args)
    sequences: Example = []
    for number, message in enumerate(messages):
        if not _counts(message, number) or number < max(conversation.n_given, 1):
            continue
        prompt, answer = template.turn(messages[: number + 1], tools, conversation.template_args)
        sequence = _sequence(prompt + answer, len(prompt))
        if sequences and np.array_equal(prompt[: len(sequences[-1].ids)], sequences[-1].ids):
            earlier = sequences.pop().counts
            sequence.counts[: len(earlier)] = earlier
        sequences.append(sequence)
    if not sequences:
        raise ArgumentError("it has no answer of the assistant's to learn from")
    return sequences


def tokenized(model: LanguageModel, examples: Examples, name: str, limit: int) -> list[Example]:
    """All are checked now, and an error names the one at fault."""
    result = []
    for place, value in with_places(examples, name):
        with blaming(place):
            given = example_in(value)
            example = _from_text(model, given, limit) if isinstance(given, Text) else _from_conversation(model, given)
            if (length := max(len(sequence.ids) for sequence in example)) > limit:
                raise ContextOverflow(f"it has {length} tokens, and the limit is {limit}; shorten it, or leave it out")
            if not example[0].counts.any():
                raise ArgumentError("it has only one token, so there is nothing to predict")
        result.append(example)
    if not result:
        raise ArgumentError(f"there are no {name}" if name == "examples" else f"{name} has no examples")
    return result
