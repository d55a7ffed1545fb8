"""The tokens that end a text by their names alone, since many files do not list them."""

from collections.abc import Iterable

END_OF_TURN = {
    *("</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
    *("<|im_end|>", "<|ifm|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "[e~[", "### End"),
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<EOT>", "_<EOT>", "[EOT]"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
}
# A code model that fills a gap has finished when it pads, or starts another file.
END_OF_FILE = {
    *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    *("<|file_sep|>", "<|plamo:file_separator|>"),
}


def end_tokens_among(tokens: Iterable[str]) -> set[str]:
    found = (END_OF_TURN | END_OF_FILE).intersection(tokens)
    if found & {"<|call|>", "<|calls|>"} and found & {"<|return|>", "<|flush|>"}:
        found.discard("<|end|>")  # in gpt-oss, it only ends one message of an answer
    if "<|tool_response>" in found:
        found.discard("</s>")  # in Gemma 4, it is an HTML tag
    return found
