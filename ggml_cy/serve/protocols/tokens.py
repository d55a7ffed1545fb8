"""Between text and token ids, as llama.cpp's server has it."""

from typing import Annotated, Any

from pydantic import Field

from ggml_cy.models import LanguageModel, Model, Tokenizer
from ggml_cy.serve.errors import Json, Refusal
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.fields import Body, Flag, Items

MAX_LENGTH = 1 << 20  # of a text or a list; tokenizing takes about 100 bytes for each character


class TokenizeBody(Body):
    content: Annotated[str, Field(max_length=MAX_LENGTH)]
    add_special: Flag = False
    parse_special: Flag = True
    with_pieces: Flag = False


class DetokenizeBody(Body):
    tokens: Annotated[Items[int], Field(max_length=MAX_LENGTH)]


def _tokenizer(model: Any) -> Tokenizer:
    if not hasattr(model, "tokenizer"):
        raise Refusal(400, f"{model.kind_in_words()} has no tokenizer to call", "model")
    return model.tokenizer


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


class Tokenize(Exchange):
    async def handle(self) -> None:
        fields = await self.read(TokenizeBody)

        def tokenize(model: Model) -> Json:
            tokenizer = _tokenizer(model)
            ids = tokenizer.encode(fields.content, add_special=fields.add_special, parse_special=fields.parse_special)
            if fields.with_pieces:
                return {"tokens": [{"id": token, "piece": _piece(tokenizer.token_bytes(token))} for token in ids]}
            return {"tokens": ids}

        served = await self.find(fields.model, Model if fields.model else LanguageModel)
        answer = await self.on_model(served, Model, tokenize)
        await self.respond_with(lambda: answer)


class Detokenize(Exchange):
    async def handle(self) -> None:
        fields = await self.read(DetokenizeBody)
        served = await self.find(fields.model, Model if fields.model else LanguageModel)
        text = await self.on_model(served, Model, lambda model: _tokenizer(model).decode(fields.tokens))
        await self.respond_with(lambda: {"content": text})
