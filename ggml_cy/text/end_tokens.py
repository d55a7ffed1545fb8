"""The tokens that end a text by their names alone, since many files do not list them."""

from collections.abc import Container, Iterable

END_OF_TURN = {
    *("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
    *("<|im_end|>", "<|ifm|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "[e~["),
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<EOT>", "_<EOT>", "[EOT]"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
}
UNKNOWN_TO_LLAMA_CPP = {"### End", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>", "[|endofturn|]"}
# A code model that fills a gap has finished when it pads, or starts another file.
END_OF_FILE = {
    *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    *("<|file_sep|>", "<|plamo:file_separator|>"),
}
# A model may write these as HTML, Markdown or code: Gemma and Qwen have </s> as an ordinary token. So they count only
# as control tokens. The other names count whatever their type, which some files get wrong.
ALSO_TEXT = {"</s>", "<eos>", "[EOS]", "<EOT>", "[EOT]", "<PAD>", "[PAD]", "<REPO>", "<reponame>", "### End"}


def end_tokens_among(tokens: Iterable[str], controls: Container[str]) -> set[str]:
    named = (END_OF_TURN | UNKNOWN_TO_LLAMA_CPP | END_OF_FILE).intersection(tokens)
    found = {name for name in named if name in controls or name not in ALSO_TEXT}
    if found & {"<|call|>", "<|calls|>"} and found & {"<|return|>", "<|flush|>"}:
        found.discard("<|end|>")  # in gpt-oss, it only ends one message of an answer
    if "<eos>" in named and named & {"<end_of_turn>", "<turn|>"}:
        found.discard("</s>")  # Gemma's HTML tag, even in a file that calls it a control token
    return found
