"""Text to token ids and back, from the vocabulary in a GGUF file."""

import enum
import functools
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count, checked_flag
from ggml_cy._base.errors import ArgumentError, BoundsError, ContextOverflow, DTypeError, FormatError, UnsupportedError
from ggml_cy._base.locks import delays_fork, interruptibly, lock_that_delays_fork
from ggml_cy._base.settings import Settings
from ggml_cy.text.end_tokens import end_tokens_among
from ggml_cy.text.pretokenizers import GEMMA4, RAW_TEXT, Splitter, implied_name, pre_tokenizer, splitter_named

logger = logging.getLogger("ggml_cy")

SPACE_MARK = "\u2581"  # SentencePiece's
KINDS = ("gpt2", "llama", "t5", "gemma4", "bert")
PHI_PLAIN_MARKERS = ("<unk>", "<s>", "<|endoftext|>")
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
LONG_TEXT = 100_000  # characters, which take about a tenth of a second
COUNTED_PIECE = 32_768  # characters that are tokenized at a time, to see whether a long text can fit
LONG_TOKEN = 256  # characters

# Byte-level BPE writes a visible byte as itself, and the others as the characters from 256 on.
_HIDDEN_BYTES = [*range(33), *range(127, 161), 173]
_TO_BYTES = {256 + i: byte for i, byte in enumerate(_HIDDEN_BYTES)}
_FROM_BYTES = {byte: code for code, byte in _TO_BYTES.items()}
_BYTE_ALPHABET = frozenset(chr(_FROM_BYTES.get(byte, byte)) for byte in range(256))


def visible_bytes(data: bytes) -> str:
    """A byte-level token, from the bytes that it stands for."""
    return data.decode("latin-1").translate(_FROM_BYTES)


class TokenType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def checked_ids(ids: Iterable[int], vocab_size: int) -> NDArray[np.intc]:
    try:
        array = np.asarray(ids if hasattr(ids, "__array__") else list(ids))
    except (TypeError, ValueError):
        raise DTypeError(f"expected a flat sequence of token ids, got {type(ids).__name__}") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu") or isinstance(ids, bytes):
        raise DTypeError(f"expected a flat sequence of integer token ids, got {ids!r:.60}")
    for extreme in (array.item(array.argmin()), array.item(array.argmax())) if array.size else ():
        if not 0 <= extreme < vocab_size:
            raise BoundsError(f"token id {extreme} is out of range for a vocabulary of {vocab_size}")
    return array.astype(np.intc)


def _check_unicode(text: str, offset: int = 0) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"the text is not valid Unicode at character {offset + error.start}") from None


class Tokenizer:
    """A model's byte-level BPE, SentencePiece or WordPiece vocabulary, built from GGUF metadata."""

    # A method without a docstring serves the rest of the package, and is left out of the reference.

    def __init__(self, metadata: Mapping[str, Any], source: object = "the model") -> None:
        self._encoder: Any = None  # built on first use
        self._encoding = lock_that_delays_fork()
        self._settings = settings = Settings(metadata, source, "tokenizer.ggml.")
        kind = settings.get("model", str)
        if kind not in KINDS:
            raise UnsupportedError(f"{source} has a tokenizer of kind {kind!r:.40}; expected one of {', '.join(KINDS)}")
        self.is_wordpiece = kind == "bert"
        pre = settings.get("pre", str, "default")
        if kind == "llama" and pre in GEMMA4 and "merges" in settings:  # as Ollama writes it
            kind = "gemma4"
        self._merges_characters = kind == "gemma4" or (kind == "gpt2" and pre in RAW_TEXT)
        self._is_byte_level, self._is_unigram = kind == "gpt2" and not self._merges_characters, kind == "t5"
        self.tokens = settings.list_of("tokens", str)
        self.types = settings.list_of("token_type", int, [1] * len(self.tokens))
        if len(self.types) != len(self.tokens):
            raise FormatError(f"{source} has {len(self.tokens)} tokens but {len(self.types)} token types")
        self._own_description = Settings(metadata, source).get("tokenizer.huggingface.json", str, "")
        self._adds_space = self.is_wordpiece or (
            kind in ("llama", "t5") and settings.get("add_space_prefix", bool, True)
        )
        # Whether that space comes only before the whole text, and not after each marker in it. The key is our own.
        is_described_so = '"prepend_scheme":"first"' in self._own_description
        self._spaces_only_first = settings.get("add_space_only_first", bool, is_described_so)
        self._architecture = Settings(metadata, source).get("general.architecture", str, "")
        self._splitter = self._choose_splitter(pre) if self._is_byte_level and not self._own_description else None

        self.vocab_size: int = len(self.tokens)
        self.bos_id: int | None = self.named_id("bos", 1 if kind == "llama" else None)
        self.eos_id: int | None = self.named_id("eos", {"llama": 2, "t5": 1}.get(kind))
        if self.is_wordpiece:  # a text lies between [CLS] and [SEP]
            self.bos_id = self.named_id("bos", self.named_id("cls", 101))
            self.eos_id = self.named_id("seperator", 102)
        special = [i for i, kind in enumerate(self.types) if kind in (2, 3)]  # unknown and control
        self.special_tokens: dict[str, int] = {self.tokens[i]: i for i in special if self.tokens[i]}
        by_name = {name: self.tokens.index(name) for name in end_tokens_among(self.tokens, self.special_tokens)}
        added = (token for token, kind in zip(self.tokens, self.types, strict=True) if kind == TokenType.USER_DEFINED)
        self.added_tokens = [*self.special_tokens, *added]
        by_key = map(self.named_id, ("eot", "eom", "fim_pad", "fim_rep", "fim_sep"))
        ends = [self.eos_id, *by_key, *by_name.values(), *settings.list_of("eos_token_ids", int, [])]
        self.end_ids: frozenset[int] = frozenset(i for i in ends if i is not None and 0 <= i < self.vocab_size)
        if not self._own_description:
            self._make_controls(by_name)

    def _make_controls(self, markers: dict[str, int]) -> None:
        """Some files call an end marker a normal token, which a template could then not write."""
        self.types = list(self.types)
        for name, token_id in sorted(markers.items()):
            if self.types[token_id] in (TokenType.NORMAL, TokenType.USER_DEFINED):
                self.types[token_id] = TokenType.CONTROL
                self.special_tokens[name] = token_id

    def _choose_splitter(self, pre: str) -> Splitter:
        source = self._settings.source
        if pre in ("default", ""):
            pre = implied_name(self.tokens, self._architecture) or "default"
        if pre == "default":
            logger.warning("%s does not say how its text is split, so its token ids may not be the model's own", source)
        if not (splitter := splitter_named(pre)):
            raise UnsupportedError(f"{source} uses the pre-tokenizer {pre!r:.40}, which is not supported")
        return splitter

    def __repr__(self) -> str:
        kind = "BPE" if self._is_byte_level else "WordPiece" if self.is_wordpiece else "SentencePiece"
        return f"<Tokenizer {kind} with {self.vocab_size} tokens>"

    def __reduce__(self) -> tuple[Any, ...]:
        own = {key: self._settings.values[key] for key in self._settings.values if key.startswith("tokenizer.")}
        return Tokenizer, (own | {"general.architecture": self._architecture}, str(self._settings.source))

    def named_id(self, name: str, default: int | None = None) -> int | None:
        token = self._settings.get(f"{name}_token_id", int, -1 if default is None else default)
        return token if 0 <= token < self.vocab_size else None

    def _merges(self) -> list[tuple[str, str]]:
        return [merge.partition(" ")[::2] for merge in self._settings.list_of("merges", str)]

    def _byte_level(self, vocabulary: dict[str, int], splitter: Splitter) -> Any:
        from tokenizers import Tokenizer, models, normalizers

        encoder = Tokenizer(models.BPE(vocabulary, self._merges(), ignore_merges=splitter.keeps_whole_tokens))
        encoder.pre_tokenizer = pre_tokenizer(splitter)
        if self._settings.get("normalizer.nfc", bool, False):
            encoder.normalizer = normalizers.NFC()
        return encoder

    def scored_merges(self, vocabulary: dict[str, int], scores: list[float]) -> list[tuple[str, str]]:
        # SentencePiece's BPE joins the neighbours that make the best-scoring token, which is what these merges do.
        by_score = sorted(zip(scores, self.tokens, self.types, strict=True), key=lambda entry: -entry[0])
        return [
            (token[:cut], token[cut:])
            for _, token, kind in by_score
            if kind == TokenType.NORMAL
            for cut in range(1, len(token))
            if token[:cut] in vocabulary and token[cut:] in vocabulary
        ]

    def _sentencepiece(self, vocabulary: dict[str, int]) -> Any:
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        scores, unknown = (
            self._settings.list_of("scores", float, [0.0] * self.vocab_size),
            self.named_id("unknown") or 0,
        )
        model: Any
        if self._is_unigram:  # a low score keeps text that merely looks like a control or byte token from matching it
            plain = (TokenType.NORMAL, TokenType.USER_DEFINED)
            scores = [score if kind in plain else -1e6 for score, kind in zip(scores, self.types, strict=True)]
            model = models.Unigram(list(zip(self.tokens, scores, strict=True)), unknown, byte_fallback=True)
        else:
            merges = self._merges() if self._merges_characters else self.scored_merges(vocabulary, scores)
            model = models.BPE(vocabulary, merges, unk_token=self.tokens[unknown], byte_fallback=True)
        steps: list[Any] = []
        if table := self._settings.list_of("precompiled_charsmap", int, []):
            steps.append(normalizers.Precompiled(bytes(byte & 255 for byte in table)))
        if self._settings.get("remove_extra_whitespaces", bool, False):
            steps.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
        encoder = Tokenizer(model)
        if self._adds_space and self._spaces_only_first:
            encoder.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        elif self._adds_space:
            steps.append(normalizers.Prepend(SPACE_MARK))
        encoder.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", SPACE_MARK)])
        return encoder

    def _wordpiece(self) -> Any:
        """GGUF marks the start of a word, where WordPiece marks its later pieces."""
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        pieces = [
            token.removeprefix(SPACE_MARK) if token.startswith(SPACE_MARK) or kind != TokenType.NORMAL else f"##{token}"
            for token, kind in zip(self.tokens, self.types, strict=True)
        ]
        unknown = pieces[self.named_id("unknown", 100) or 0]
        encoder = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token=unknown))
        lowercase = self._settings.get("normalizer.lowercase", bool, True)
        strip_accents = self._settings.get("normalizer.strip_accents", bool, lowercase)
        encoder.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
        encoder.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return encoder

    def _build_encoder(self) -> Any:
        import tokenizers

        try:
            if self._own_description:
                encoder = tokenizers.Tokenizer.from_str(self._own_description)
                encoder.no_padding()
                encoder.no_truncation()
                return encoder
            vocabulary = dict(zip(self.tokens, range(self.vocab_size), strict=True))
            if self._splitter:
                encoder = self._byte_level(vocabulary, self._splitter)
            else:
                encoder = self._wordpiece() if self.is_wordpiece else self._sentencepiece(vocabulary)
        except Exception as error:  # the library raises the base class
            raise FormatError(f"{self._settings.source} has a damaged vocabulary: {error}") from None
        defined = [token for token, kind in zip(self.tokens, self.types, strict=True) if kind == TokenType.USER_DEFINED]

        def added(token: str) -> Any:
            # Phi-3's markers swallow the white space after them, which GGUF has no key for.
            swallows = self._architecture == "phi3" and not self._is_byte_level and token not in PHI_PLAIN_MARKERS
            return tokenizers.AddedToken(token, normalized=False, rstrip=swallows)

        encoder.add_tokens(list(map(added, defined)))
        encoder.add_special_tokens(list(map(added, self.special_tokens)))
        return encoder

    def encode(self, text: str, *, add_special: bool = True, parse_special: bool = True) -> list[int]:
        """The ids of a text.

        `add_special` adds the BOS or EOS token where the model asks for one. Without `parse_special`, the names of
        control tokens, such as "<|im_end|>", are ordinary text.
        """
        if not isinstance(text, str):
            raise DTypeError(f"expected text, got {type(text).__name__}")
        add_special, parse_special = (
            checked_flag(add_special, "add_special"),
            checked_flag(parse_special, "parse_special"),
        )
        _check_unicode(text)
        work = functools.partial(self._ids, text, parse_special)
        ids = interruptibly(work) if len(text) > LONG_TEXT else work()
        if not add_special:
            return ids
        before, after = self.framing()
        return before + ids + after

    def encode_within(
        self, text: str, limit: int, *, add_special: bool = True, parse_special: bool = True
    ) -> list[int]:
        """`encode`, which raises `ArgumentError` for more than `limit` tokens, and reads little of a huge text."""
        limit = checked_count(limit, "limit", 0)
        if isinstance(text, str):
            self.refuse_hopeless(text, limit, checked_flag(parse_special, "parse_special"))
        ids = self.encode(text, add_special=add_special, parse_special=parse_special)
        if len(ids) > limit:
            raise ContextOverflow(f"the prompt has {len(ids)} tokens, but the context holds {limit}")
        return ids

    @functools.cached_property
    def _characters_per_token(self) -> int:
        """At most. Only a run that the tokenizer drops, or reads as one unknown word, can have more."""
        return max(LONG_TOKEN, max(map(len, self.tokens), default=0))

    def refuse_hopeless(self, text: str, limit: int, parse_special: bool) -> None:
        # Tokenizing takes over 100 bytes for each character, so a long text is first counted piece by piece.
        if len(text) <= COUNTED_PIECE:
            return
        if len(text) > self._characters_per_token * limit:
            raise ContextOverflow(f"the prompt has {len(text)} characters, but the context holds {limit} tokens")
        # A cut between pieces can add a few tokens, so a count that is near the limit proves nothing.
        hopeless = limit + limit // 4 + LONG_TOKEN
        count = 0
        for start in range(0, len(text), COUNTED_PIECE):
            piece = text[start : start + COUNTED_PIECE]
            _check_unicode(piece, start)
            count += len(self._ids(piece, parse_special))
            if count > hopeless:
                raise ContextOverflow(
                    f"the prompt has {count} tokens in its first {start + len(piece)} characters, "
                    f"but the context holds {limit}"
                )

    def _ids(self, text: str, parse_special: bool) -> list[int]:
        if self._encoder is None:
            with delays_fork:
                self._encoder = self._encoder or self._build_encoder()
        with self._encoding:
            self._encoder.encode_special_tokens = not parse_special
            if len(text) > LONG_TEXT:  # only this form frees the GIL
                return self._encoder.encode_batch_fast([text], add_special_tokens=False)[0].ids
            return self._encoder.encode(text, add_special_tokens=False).ids

    def framing(self) -> tuple[list[int], list[int]]:
        # What the model wants before a text, and after it.
        kind = self._settings.get("model", str)
        usually_adds_bos = self._splitter.adds_bos if self._splitter else kind == "llama" and not self._own_description
        is_gemma4 = kind == "gemma4" or self._settings.get("pre", str, "") in GEMMA4  # whose early files say not to
        adds_bos = self._settings.get("add_bos_token", bool, usually_adds_bos) or is_gemma4
        adds_eos = self._settings.get("add_eos_token", bool, False)
        if self.is_wordpiece:
            adds_bos = adds_eos = True
        before = [self.bos_id] if adds_bos and self.bos_id is not None else []
        if "opening_token_ids" in self._settings:  # our own key, for markers other than one BOS, such as GLM's
            before = [i for i in self._settings.list_of("opening_token_ids", int) if 0 <= i < self.vocab_size]
        after = [self.eos_id] if adds_eos and self.eos_id is not None else []
        return before, after

    def pair_separator(self) -> list[int]:
        # What stands between two texts, such as a query and a document.
        separator = self.named_id("seperator")
        is_doubled = not self.is_wordpiece and self._settings.get("add_sep_token", bool, False)
        return self.framing()[1] + ([separator] if is_doubled and separator is not None else [])

    def encode_prompt(self, text: str) -> list[int]:
        # `encode`, except that a text which brings its own BOS or EOS gets no second one.
        ids = self.encode(text, add_special=False)
        before, after = self.framing()
        if ids[:1] == before[:1]:
            before = []
        if ids[-1:] == after:
            after = []
        return before + ids + after

    def encode_inside(self, text: str) -> list[int]:
        # A text that goes on from another, so SentencePiece must put no space before it.
        anchor = "\n" if self._adds_space else ""
        ids, before = (self.encode(one, add_special=False, parse_special=False) for one in (anchor + text, anchor))
        return ids[len(before) :]

    def token_bytes(self, token_id: int, *, skip_special: bool = False) -> bytes:
        """The bytes of one token, which may be part of a character."""
        if not 0 <= checked_count(token_id, "token_id", -(2**63)) < self.vocab_size:
            raise BoundsError(f"token id {token_id} is out of range for a vocabulary of {self.vocab_size}")
        token, kind = self.tokens[token_id], self.types[token_id]
        if kind == TokenType.UNUSED or (skip_special and token in self.special_tokens):
            return b""
        may_be_byte = kind == TokenType.BYTE or (kind == TokenType.NORMAL and self._merges_characters)
        if may_be_byte and (match := BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(match[1])
        if kind == TokenType.NORMAL and self._is_byte_level and _BYTE_ALPHABET.issuperset(token):
            return token.translate(_TO_BYTES).encode("latin-1")
        return (token if self._is_byte_level else token.replace(SPACE_MARK, " ")).encode(errors="surrogateescape")

    def adds_space_after(self, token_id: int) -> bool:
        # SentencePiece puts a space before each run of text, which is no part of that text.
        if self._spaces_only_first:
            return self._adds_space and token_id == self.bos_id
        return self._adds_space and self.types[token_id] in (
            TokenType.UNKNOWN,
            TokenType.CONTROL,
            TokenType.USER_DEFINED,
        )

    def decode(self, ids: Iterable[int], *, skip_special: bool = False) -> str:
        """The text of some ids. Bytes that are not UTF-8 become U+FFFD."""
        pieces, skip_special = [], checked_flag(skip_special, "skip_special")
        starts_text = self._adds_space
        for token_id in checked_ids(ids, self.vocab_size).tolist():
            piece = self.token_bytes(token_id, skip_special=skip_special)
            pieces.append(piece.removeprefix(b" ") if starts_text else piece)
            starts_text = self.adds_space_after(token_id)
        return b"".join(pieces).decode(errors="replace")
