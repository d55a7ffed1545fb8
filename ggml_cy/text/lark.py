"""Writing a grammar in llguidance's Lark, with a model's control tokens in it."""

import json
import re
from collections.abc import Iterable, Mapping

from ggml_cy.text.grammars import Grammar

MAX_IN_ANY_ORDER = 64  # the bits of a rule's parameter
TERMINALS = [
    r"TEXT: /(.|\n)*/",
    r"GAP: /\n{1,2}/",
    r"SPACE: /[ \n]{1,5}/",  # free white space would let a model write nothing else
    r"LABEL: /[a-zA-Z0-9_]{1,32}/",
]


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


class Lark:
    """Collects the rules and the grammars that a start rule refers to."""

    def __init__(self, control_tokens: Mapping[str, int]) -> None:
        self.control_tokens = control_tokens
        self.rules: dict[tuple[str, str], str] = {}  # names, by their attributes and bodies
        self.grammars: dict[str, str] = {}  # names, by their JSON
        self.parametric_rules: list[str] = []
        self._literals: dict[str, str] = {}

    def literal(self, text: str) -> str:
        if text not in self._literals:
            names = sorted((name for name in self.control_tokens if name in text), key=len, reverse=True)
            pieces = re.split(f"({'|'.join(map(re.escape, names)) or '(?!)'})", text)
            self._literals[text] = " ".join(
                f"<[{self.control_tokens[piece]}]>" if i % 2 else json.dumps(piece, ensure_ascii=False)
                for i, piece in enumerate(pieces)
                if piece
            )
        return self._literals[text]

    def layout(self, text: str) -> str:
        """A literal in which a line break is optional white space, and {id} a label of the model's choice."""
        fields = {"\n": "SPACE?", "{id}": "LABEL"}
        return " ".join(fields.get(piece) or self.literal(piece) for piece in re.split(r"(\n|\{id\})", text))

    def rule(self, body: str, attributes: str = "") -> str:
        return self.rules.setdefault((attributes, body), f"rule{len(self.rules)}")

    def in_any_order(self, required: list[str], optional: list[str], separator: str) -> str:
        """Each rule at most once. A bit of the parameter says that it has come."""
        items, name = [*required, *optional], f"items{len(self.parametric_rules)}"
        if not items:
            return ""
        choices = [f"{item} after_{name}::set_bit({i}) %if bit_clear({i})" for i, item in enumerate(items)]
        end = f'"" %if is_ones([0:{len(required)}])' if required else '""'
        more = f"{separator} {name}::_ %if not(is_ones([0:{len(items)}]))"
        self.parametric_rules += [f"{name}::_ : {' | '.join(choices)}", f"after_{name}::_ : {end} | {more}"]
        return self.rule(f"{name}::0x0") + ("" if required else "?")

    def text_through(self, marker: str) -> str:
        if "<[" in (literal := self.literal(marker)):  # text ends at a control token by itself
            return f"TEXT {literal}"
        return self.rule(f"TEXT {literal}", "[lazy]")

    def reference(self, grammar: Grammar) -> str:
        return "@" + self.grammars.setdefault(json.dumps(grammar), f"part{len(self.grammars)}")

    def whole(self, start: str) -> str:
        rules = [f"{name}{attributes}: {body}" for (attributes, body), name in self.rules.items()]
        parts = [{"name": name, **json.loads(grammar)} for grammar, name in self.grammars.items()]
        own = "\n".join([f"start: {start}", *rules, *self.parametric_rules, *TERMINALS])
        return json.dumps({"grammars": [{"lark_grammar": own}, *parts]})
