"""Published models on real pictures, against transformers. Each takes some minutes."""

import numpy as np
import pytest
from oracles import data_file, hub_model, need
from support import nmse
from tiny_vision import question

import ggml_cy as gg

pytestmark = pytest.mark.long

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
DOCLING = "ibm-granite/granite-docling-258M"
TITLE = "A Report on Tides"
LINES = ["The harbour gauge was read twice a day for one year.", "The highest tide came on 14 March, at 5.2 metres."]


def rendered_page():
    page = need("PIL.Image").new("RGB", (800, 1100), "white")
    pen, font = need("PIL.ImageDraw").Draw(page), need("PIL.ImageFont").load_default
    pen.text((80, 90), TITLE, "black", font(40))
    pen.multiline_text((80, 190), "\n".join(LINES), "black", font(22), spacing=10)
    return page


def their_reply(name, messages, max_tokens):
    """The prompt's tokens, the greedy reply's, and the logits that each of those was chosen from."""
    torch, transformers = need("torch"), need("transformers")
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = transformers.AutoProcessor.from_pretrained(name).apply_chat_template(messages, **options)
    theirs = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    # granite-docling's own settings turn the cache off, which would encode the picture again for each token.
    options = {"use_cache": True, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    output = theirs.generate(**inputs, max_new_tokens=max_tokens, **options)
    ids, n_prompt = output.sequences[0].tolist(), inputs["input_ids"].shape[1]
    return ids[:n_prompt], ids[n_prompt:], torch.cat(output.logits).numpy()


def checked_reply(name, messages, max_tokens):
    prompt, reply, expected = their_reply(hub_model(name), messages, max_tokens)
    seen = []

    def watch(tokens, logits):
        seen.append(logits.copy())
        return logits

    with gg.load(name, quantize="f16") as model:
        assert model.chat_ids(messages) == prompt
        model.chat(messages, max_tokens=max_tokens, temperature=0, logits_processors=[watch])
        text = model.tokenizer.decode(reply)
    error = nmse(np.array(seen), expected)
    print(f"{len(prompt)} tokens, then {len(reply)}, with an NMSE of {error:.1e}: {text!r}")
    assert np.argmax(seen, -1).tolist() == reply
    assert error < 1e-5
    return text


def test_smolvlm_describes_a_photograph():
    photograph = need("PIL.Image").open(data_file("dog.jpg"))
    assert "dog" in checked_reply(SMOLVLM, [question(photograph, "Describe this picture briefly.")], 24)


def test_granite_docling_reads_a_page():
    text = checked_reply(DOCLING, [question(rendered_page(), "Convert this page to docling.")], 80)
    assert all(line in text for line in [TITLE, *LINES])


def log_probabilities(model, messages, reply):
    """Of every token, at each place of a reply. A `reply` that is empty is filled with the greedy one."""
    rows = []

    def follow(tokens, logits):
        rows.append(logits.astype(float) - np.logaddexp.reduce(logits.astype(float)))
        if len(reply) < len(rows):
            reply.append(int(logits.argmax()))
        return np.where(np.arange(len(logits)) == reply[len(rows) - 1], logits, -np.inf)

    with model:
        model.chat(messages, max_tokens=120, temperature=0, max_image_tokens=448, logits_processors=[follow])
    return np.array(rows)


@pytest.mark.parametrize("name", [SMOLVLM, DOCLING])
def test_a_quantized_tower_costs_less_than_a_quantized_text_model(name, tmp_path):
    messages = [question(rendered_page(), "Convert this page to docling.")]
    if name == SMOLVLM:
        messages = [question(need("PIL.Image").open(data_file("dog.jpg")), "Describe this picture in detail.")]
    for mix in "f16", "q8_0":
        gg.convert(hub_model(name), tmp_path / f"{mix}.gguf", quantize=mix)

    reply, results = [], []
    for text, tower in ("f16", "f16"), ("f16", "q8_0"), ("q8_0", "f16"):
        model = gg.load(tmp_path / f"{text}.gguf", mmproj=tmp_path / f"mmproj-{tower}.gguf")
        results.append(log_probabilities(model, messages, reply))
    exact, *rounded = results
    by_tower, by_text = ((np.exp(exact) * (exact - one)).sum(1).mean() for one in rounded)
    print(f"KL divergence from the tower {by_tower:.5f}, and from the text model {by_text:.5f}")
    assert 0 < by_tower < by_text / 3
