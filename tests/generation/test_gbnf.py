"""GBNF against llama.cpp's own grammar sampler: along random texts, both must allow the same tokens."""

import ctypes
import json
import os
import random

import numpy as np
import pytest
from oracles import llama_cpp_files, need
from support import saying

import ggml_cy as gg
from ggml_cy.generation.constraints import Compiler, Matcher
from ggml_cy.text import gbnf_lexemes
from ggml_cy.text.grammars import constraint_in
from ggml_cy.text.tokenizer import Tokenizer

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
END = 2
CONTROLS = ["<unk>", "<s>", "</s>", "<go>", "<halt>"]
MARKERS = ["<think>", "</think>"]  # these are text too
PIECES = [
    "ab",
    "ba",
    "aa",
    "abc",
    "bc",
    "c.",
    "aé",
    "é",
    "è",
    "日",
    "ぁ",
    "🙂",
    "▁",
    "int",
    "if",
    '":',
    '",',
    "1.",
    "*/",
]
TOKENS = [*CONTROLS, *MARKERS, *PIECES, *(f"<0x{byte:02X}>" for byte in range(256))]
METADATA = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [2, 3, 3, 3, 3, 4, 4, *[1] * len(PIECES), *[6] * 256],
    "tokenizer.ggml.add_space_prefix": False,
    "tokenizer.ggml.eos_token_id": END,
}
# llama.cpp also lets characters match the names of control tokens, and some bytes that are not UTF-8.
COMPARED = [END, *range(len(CONTROLS), len(TOKENS) - 256), *range(len(TOKENS) - 255, len(TOKENS) - 128)]
text_of = Tokenizer(METADATA).token_bytes


@pytest.fixture(scope="module")
def compiler():
    return Compiler(Tokenizer(METADATA))


def our_matcher(compiler, grammar):
    listed = json.dumps({"grammars": [constraint_in({"grammar": grammar}).grammar]})
    return Matcher(compiler.start(listed, "", "grammar"), [END])


class Oracle:
    def __init__(self, path):
        self.library = library = need("llama_cpp")
        options = library.llama_model_default_params()
        options.vocab_only = True
        self.model = library.llama_model_load_from_file(bytes(path), options)
        self.vocabulary = library.llama_model_get_vocab(self.model)

    def sampler(self, grammar):
        """None for a grammar that it refuses."""
        return self.library.llama_sampler_init_grammar(self.vocabulary, grammar.encode(), b"root") or None

    def allowed(self, sampler, tokens):
        rows = np.zeros(len(tokens), [("id", "i4"), ("logit", "f4"), ("p", "f4")])
        rows["id"] = tokens
        data = rows.ctypes.data_as(self.library.llama_token_data_p)
        self.library.llama_sampler_apply(
            sampler, ctypes.byref(self.library.llama_token_data_array(data, len(rows), -1))
        )
        return set(rows["id"][rows["logit"] == 0].tolist())


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    path = tmp_path_factory.mktemp("gbnf") / "vocabulary.gguf"
    gg.write_gguf(path, {}, {"general.architecture": "llama", **METADATA})
    oracle = Oracle(path)
    yield oracle
    oracle.library.llama_model_free(oracle.model)


def compare(compiler, oracle, grammar, n_walks, n_bytes, rng, compared=COMPARED):
    """Half of the steps take a token that was not allowed a step before, which leads out of strings and loops."""
    for _ in range(n_walks):
        matcher, sampler, walk, before = our_matcher(compiler, grammar), oracle.sampler(grammar), [], set()
        assert sampler, grammar
        while len(b"".join(map(text_of, walk))) <= n_bytes:
            theirs = oracle.allowed(sampler, compared)
            everything = np.flatnonzero(matcher.masked(np.zeros(len(TOKENS), np.float32), walk) == 0).tolist()
            ours = set(everything) & set(compared)
            place = f"{grammar!r} after {[TOKENS[token] for token in walk]}"
            if len(everything) == 1 and ours != theirs:  # where text is forced, so is its usual first token
                assert ours <= theirs and all(text_of(t)[:1] == text_of(everything[0])[:1] for t in theirs), place
            else:
                assert {TOKENS[token] for token in ours} == {TOKENS[token] for token in theirs}, place
            if not (choices := sorted(ours - {END})):
                break
            rare = [token for token in choices if token not in before or b'"' in text_of(token)]
            walk.append(rng.choice(rare if rare and rng.random() < 0.5 else choices))
            oracle.library.llama_sampler_accept(sampler, walk[-1])
            before = ours
        oracle.library.llama_sampler_free(sampler)


def test_llama_cpps_own_grammars(compiler, oracle):
    for path in llama_cpp_files("grammars/*.gbnf"):
        compare(compiler, oracle, path.read_text("utf-8"), 4 * EFFORT, 80, random.Random(0))


ATOMS = ['"a"', '"b"', '"c"', '"ab"', '"abc"', '"é"', '"è"', '"."', "[ab]", "[a-c]", "[^a]", "[^.b]", "[bé]", "."]
COUNTS = ["", "", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"]


def random_grammar(rng):
    names = ["root", "start", "A-1", "0"][: rng.randint(1, 4)]

    def item(depth):
        kind, count = rng.random(), rng.choice(COUNTS)
        if kind > 0.45 or depth == 1:
            return rng.choice(ATOMS) + count
        inner = rng.choice(names) if kind < 0.25 else f"({options(depth + 1)})"
        if count in ("", "?"):
            return inner + count
        return f"({rng.choice(ATOMS)} {inner}){count}"  # llama.cpp can loop for ever on what may be empty

    def options(depth):
        lengths = [rng.choice([0, 1, 1, 2, 2, 3, 3]) for _ in range(rng.randint(1, 2))]
        return " | ".join(" ".join(item(depth) for _ in range(n)) or '""' for n in lengths)

    return "".join(f"{name} ::= {options(0)} | {rng.choice(ATOMS)}\n" for name in names)


@pytest.mark.parametrize(("max_steps", "n_grammars"), [(gbnf_lexemes.MAX_STEPS, 100), (5, 20)])
def test_random_grammars(compiler, oracle, monkeypatch, max_steps, n_grammars):
    """With few steps the search for lexemes gives up, which must not change the meaning."""
    monkeypatch.setattr(gbnf_lexemes, "MAX_STEPS", max_steps)
    rng, n_compared = random.Random(max_steps), 0
    few = [token for token in COMPARED if token == END or set(text_of(token)) <= set("abcd.éè".encode())]
    while n_compared < n_grammars * EFFORT:
        if sampler := oracle.sampler(grammar := random_grammar(rng)):  # it refuses left recursion
            oracle.library.llama_sampler_free(sampler)
            compare(compiler, oracle, grammar, 6, 5, rng, few)
            n_compared += 1


@pytest.mark.parametrize(
    "grammar",
    [
        r'root ::= "a\u00e9ba" "\xE8" "\U0001F642" "\[\]\"\\\t\r\n" "#/"',
        r"root ::= [\u3041-\u309F] [^\u0000-\u001F] [a\-z] [+--] [a&&b] [-a] [a-] [a^] [[\]\\] [~~|] [\x2f] [z-ax]",
        'root ::= "a" . "b" .{2} "\n" # a comment with "quotes\n',
        'root ::= ( # first\r\n "a" |\r\n "b" ) "c"{ 1 , 2 } |\r\n "d"+? "e"{2}{2}\r\n',
        'root ::=\n  | "a" ws "b" ( | "c") ()\nws ::= | " " | "\\n" [ \\t]{0,2}',
        'root ::= line "."\nline ::= [^\\n]+',
        'root ::= count "\\n"\ncount ::= [0-9]+ [ \\n]*',
        'root ::= verb "ba"\nverb ::= "a" | "abc"',
        'root ::= "(" ws root? ws ")" ws\nws ::= ([ ] ws)?',
        'root ::= [ab] "," root',
        'root ::= a\na ::= "a" b | "."\nb ::= "b" a | "(" a ")"',
        'root ::= Start start ROOT 1-a\nStart ::= "a"\nstart ::= "b"\nROOT ::= "c"\n1-a ::= "d"\nstart ::= "e"',
        "root ::= " + '("a" ' * 60 + ")?" * 60,
        'root ::= <think> [ab<]* </think> "a" .*',
        "root ::= <think> thinking </think> .*\nthinking ::= !</think>*",
        'root ::= "a"+ <go> !<halt>{0,3} <halt> "b"',
        'root ::= !<[7,9-11]> !<[7]>{2} "a" <[7-8]> [ab]*',
        'root ::= !<go> "a" | <think> "b" | !<think> "c"',
    ],
    ids=lambda grammar: grammar[9:40],
)
def test_the_notation(compiler, oracle, grammar):
    named = [token for token, name in enumerate(CONTROLS) if name in grammar]
    few = [token for token in COMPARED if token < len(TOKENS) - 256 or text_of(token) in b"abc."]
    compared = named + few if "<" in grammar else COMPARED
    compare(compiler, oracle, grammar, 12, 24, random.Random(0), compared)


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        ('root ::= !<|im_start|>* "end"', "the end, and the end"),
        ('root ::= sum\nsum ::= sum "+" one_digit | one_digit\none_digit ::= [0-9]', "1+2+3"),
        ('\ufeffroot ::= "a"\n  | "b"', "b"),
    ],
)
def test_through_a_model(model, grammar, text):
    assert model.generate("a", grammar=grammar, **saying(model, text)).parsed == text


def test_right_recursion_goes_on_and_on(compiler):
    matcher = our_matcher(compiler, 'root ::= "a" more\nmore ::= "b" root | "."')
    assert matcher.is_complete([TOKENS.index("ab")] * 30_000 + [TOKENS.index("<0x61>"), TOKENS.index("<0x2E>")])


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= "a"\nb ::= c', "no rule 'c', on line 2"),
        ('main ::= "a"', "no rule named root"),
        (r'root ::= "\q"', "unknown escape"),
        (r'root ::= "\u12"', "unknown escape"),
        (r'root ::= "\ud800"', "no character"),
        ('root ::= "a', "not closed"),
        ('root ::= ("a"', "not closed"),
        ('root ::= "a")', "expected a text"),
        ('root ::= "a"{3,2}', "m <= n"),
        ("root ::= <nothing>", "one token of this model"),
        ("root ::= <[9999]>", "tokens below"),
        ('root ::= !<go>{0,9} "a"', "negated token"),
        ("root ::= []", "cannot be enforced"),
        pytest.param("root ::= " + ".?" * 3000, "over the limit", id="long"),
        ("hello", "expected a name and ::="),
    ],
)
def test_mistakes_are_named(compiler, grammar, message):
    with pytest.raises(gg.ArgumentError, match=message):
        our_matcher(compiler, grammar)
