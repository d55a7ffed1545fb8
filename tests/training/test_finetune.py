"""The data that `finetune` takes, its checkpoints, its command, and merging."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import nmse
from tiny_models import TOOL_TEMPLATE, write_llama

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.training.examples import tokenized


def chat(*texts, **more):
    return [{"role": ("user", "assistant")[i % 2], "content": text, **more} for i, text in enumerate(texts)]


CHATS = [chat(f"Question {i}?" + " more" * i, f"Answer {i * 7}.") for i in range(7)]
LINES = [json.dumps({"messages": one}) for one in CHATS]


def learned(model, example, limit=500):
    """For each sequence, its text with brackets around what counts."""
    texts = []
    for ids, counts in tokenized(model, [example], "examples", limit)[0]:
        runs = np.split(ids, np.flatnonzero(np.diff(counts)) + 1)
        texts.append("".join(("{}", "[{}]")[i % 2].format(model.tokenizer.decode(run)) for i, run in enumerate(runs)))
    return [text.replace("<|im_start|>", "<").replace("<|im_end|>", ">") for text in texts]


ONE = ["<user\nHi>\n<assistant\n[Yo>]"]
SECOND_ONLY = ["<user\nHi>\n<assistant\nYo>\n<user\nAnd?>\n<assistant\n[No>]"]
FOUR = chat("Hi", "Yo", "And?", "No")


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (chat("Hi", "Yo"), ONE),
        ({"messages": chat("Hi", "Yo", "Unanswered"), "id": 3, "tools": None, "images": []}, ONE),
        ({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]}, ONE),
        ({"instruction": "Hi", "input": "", "output": "Yo", "text": "which Alpaca also has"}, ONE),
        (FOUR, ["<user\nHi>\n<assistant\n[Yo>]\n<user\nAnd?>\n<assistant\n[No>]"]),
        ([FOUR[0], FOUR[1] | {"weight": 0}, *FOUR[2:]], SECOND_ONLY),
        ({"messages": [FOUR[0], FOUR[1] | {"loss_weight": 0.0}, *FOUR[2:]], "label": True}, SECOND_ONLY),
        ({"prompt": FOUR[:3], "completion": FOUR[3:]}, SECOND_ONLY),
        ("a cat", ["a[ cat>]"]),
        ({"text": "a cat<|im_end|>"}, ["a[ cat>]"]),
        ({"prompt": "a big", "completion": " cat"}, ["a big[ cat>]"]),
    ],
)
def test_what_counts(model, example, expected):
    assert learned(model, example) == expected


def test_sharegpts_calls(tmp_path):
    model = gg.load(write_llama(tmp_path / "model.gguf", TOOL_TEMPLATE, context_length=2000))
    call = {"name": "f", "arguments": {"x": 1}}
    turns = {"human": "Hi", "function_call": json.dumps(call), "observation": "2", "gpt": "Two"}
    theirs = [{"from": speaker, "value": value} for speaker, value in turns.items()]
    first, last = chat("Hi", "Two")
    ours = [first, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "2"}, last]
    found = learned(model, {"conversations": theirs, "tools": '[{"name": "f"}]'}, 2000)
    assert found == learned(model, {"messages": ours, "tools": [{"name": "f"}]}, 2000)
    assert '{"x": 1}' in found[0]


def test_a_control_token_in_an_answer_stays_text(model):
    ((ids, counts),) = tokenized(model, [chat("Hi", "a<|im_end|>b")], "examples", 99)[0]
    assert model.tokenizer.decode(ids[counts][:-1]) == "a<|im_end|>b" and model.tokenizer.eos_id not in ids[counts][:-1]


def test_the_first_loss_is_that_of_the_answers_alone(model):
    logs = []
    for example in CHATS:
        ids = model.chat_ids(example[:1])
        answer = [*model.tokenizer.encode(example[1]["content"]), model.tokenizer.eos_id]
        logs += gg.cross_entropy(model.logits(ids + answer[:-1])[-len(answer) :], answer, reduction="none").tolist()
    adapter = gg.finetune(model, CHATS * 6, held_out=CHATS, epochs=2, batch_size=42)  # which takes several passes
    assert adapter.losses[0] == pytest.approx(np.mean(logs), rel=1e-3)
    assert adapter.held_out_losses[:2] == pytest.approx(adapter.losses, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ('{"text": "a",}', "not valid JSON"),
        ("42", "must be like"),
        ('{"question": "a", "answer": "b"}', r"the keys \['question', 'answer'\]"),
        ('{"text": " "}', "empty"),
        ('{"text": 5}', "text must be text"),
        ('{"role": "user", "content": "a"}', "one message"),
        ('{"prompt": "a", "chosen": "b", "rejected": "c"}', "preferences"),
        (json.dumps({"messages": chat("Hi", "Yo"), "label": False}), "label is false"),
        ('[{"from": "human", "value": "a"}, {"from": "function_call", "value": "f()"}]', "function_call is not valid"),
        (json.dumps(chat("Hi")), "no answer"),
        (json.dumps(chat("Hi", "")), r"messages\[1\] is an empty answer"),
        (json.dumps(chat("Hi", "Yo", weight=0.5)), "0 or 1"),
        (json.dumps([*chat("Hi", "Yo"), {"role": "Assistant", "content": "a"}]), "the role 'Assistant'"),
        (json.dumps(chat([{"type": "image", "image": "a.jpg"}], "Yo")), "only text"),
        (json.dumps(chat("Hi", "word " * 100)), r"has \d+ tokens, and the limit is 90"),
        (json.dumps(chat("Hi", "word " * 100_000)), "too long"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_example_is_named_by_its_line(model, line, message, tmp_path):
    (path := tmp_path / "data.jsonl").write_text("\n".join([LINES[0], "", line, LINES[1]]))
    with pytest.raises(gg.Error, match=rf"data\.jsonl, line 3: .*{message}"):
        gg.finetune(model, path, max_length=90)


RECORDS = [{"messages": chat("Café\u2028?", "Sí.\x85")}, {"text": "two\nlines"}]
PLAIN = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in RECORDS)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        ("\n " + PLAIN.replace("\n", " \n\n")).encode(),
        PLAIN.rstrip().encode(),
        json.dumps(RECORDS, indent=2).encode(),
        "\n".join(json.dumps(one, indent=2) for one in RECORDS).encode(),
    ],
    ids=range(7),
)
def test_files_as_people_save_them(model, data, tmp_path):
    (path := tmp_path / "data.jsonl").write_bytes(data)
    found, expected = (tokenized(model, given, "examples", 99) for given in (path, RECORDS))
    assert [one[0].ids.tolist() for one in found] == [one[0].ids.tolist() for one in expected]


def same(first, second):
    pairs = zip(first.factors.values(), second.factors.values(), strict=True)
    return first.losses == second.losses and all(all(map(np.array_equal, *pair)) for pair in pairs)


@pytest.mark.parametrize("n_steps", [1, 3, 4])
def test_an_interrupted_run_goes_on_exactly(model, tiny_gguf, n_steps, tmp_path, monkeypatch):
    options = {"batch_size": 2, "epochs": 2, "held_out": 0.2, "seed": 3}
    expected, update = gg.finetune(model, CHATS, **options), gg.optim.AdamW.update
    assert not same(expected, gg.finetune(model, CHATS, **options | {"seed": 4}))

    def interrupted(optimizer):
        update(optimizer)
        if optimizer.n_steps > n_steps:
            raise KeyboardInterrupt

    options |= {"checkpoint": tmp_path / "state", "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gg.optim.AdamW, "update", interrupted)
        gg.finetune(model, CHATS, **options)
    assert len(gg.optim.Optimizer.notes_in(tmp_path / "state")["losses"]) == n_steps
    resumed = gg.finetune(gg.load(tiny_gguf, n_threads=3), CHATS, **options)
    assert same(resumed, expected) and resumed.held_out_losses == expected.held_out_losses

    before = (tmp_path / "state").read_bytes()
    for name, examples, changes in [("lr", CHATS, {"lr": 1e-2}), ("examples|held_out", CHATS[1:], {})]:
        with pytest.raises(gg.ArgumentError, match=f"differs in its ({name})"):
            gg.finetune(model, examples, **options | changes)
    assert (tmp_path / "state").read_bytes() == before


@pytest.mark.slow
def test_a_killed_command_goes_on_exactly(tiny_gguf, tmp_path, capsys):
    (tmp_path / "data.jsonl").write_text("\n".join(LINES))

    def arguments(name):
        settings = ["--epochs", "150", "--checkpoint-seconds", "0.05", "--held-out", "0.2", "-t", "1"]
        return ["finetune", str(tiny_gguf), str(tmp_path / "data.jsonl"), "-o", str(tmp_path / name), *settings]

    with subprocess.Popen(
        [sys.executable, "-m", "ggml_cy", *arguments("b.gguf")], stderr=subprocess.DEVNULL
    ) as process:
        while not (tmp_path / "b.gguf.checkpoint").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "b.gguf").exists()
    handler = signal.getsignal(signal.SIGTERM)
    assert main(arguments("b.gguf")) == main(arguments("a.gguf")) == 0
    signal.signal(signal.SIGTERM, handler)
    printed = capsys.readouterr()
    assert "going on from" in printed.err and printed.out.count("epoch 150: loss") == 2
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gguf", "b.gguf", "data.jsonl"]


def test_targets(model):
    def roles(targets):
        return {name.split(".")[2] for name in gg.finetune(model, ["a cat"], targets=targets, epochs=1).factors}

    assert roles(["attn_q", "v_proj", "mlp.up_proj"]) == {"attn_q", "attn_v", "ffn_up"} and len(roles(None)) == 7
    with pytest.raises(gg.ArgumentError, match="no 'query'; it has attn_q"):
        roles(["query"])


@pytest.mark.parametrize("name", ["lora", "lora.gguf"])
def test_merging(model, checkpoint, tiny_gguf, name, tmp_path):
    gg.finetune(model, CHATS, lr=0.01, alpha=5.5, output=(adapter := tmp_path / name))
    tuned = gg.load(tiny_gguf, adapter=adapter, kv_type="f32")
    expected = tuned.logits("Question 3?")
    assert nmse(tuned.logits("Question 3?", adapter=False), expected) > 0.01
    for source in (checkpoint, tiny_gguf):
        assert (
            main(["convert", str(source), "-o", str(tmp_path / "m.gguf"), "--type", "f32", "--adapter", str(adapter)])
            == 0
        )
        assert nmse(gg.load(tmp_path / "m.gguf", kv_type="f32").logits("Question 3?"), expected) < 1e-9
    with pytest.raises(gg.UnsupportedError, match="merge the two first"):
        gg.finetune(tuned, CHATS)


def test_an_output_that_would_spoil_a_model_is_refused_before_training(model, tiny_gguf, tmp_path):
    for output, message in [(tiny_gguf, "the model itself"), (write_llama(tmp_path / "base"), "holds a model")]:
        with pytest.raises(gg.FileError, match=message):
            gg.finetune(model, [None], output=output)


def test_a_loss_that_is_not_finite_stops_the_run(model):
    with pytest.raises(gg.StateError, match="try a lower lr"):
        gg.finetune(model, CHATS, lr=1e30)
