import json
import os
import sys

import pytest
from oracles import need
from support import python
from tiny_models import write_llama

import ggml_cy as gg

GREEDY = ("-n", 6, "--temperature", 0)


def run(*arguments, **options):
    return python("-m", "ggml_cy", *arguments, **options)


def user(text):
    return {"role": "user", "content": text}


def test_the_standard_input(tiny_gguf, model):
    options = {"max_tokens": 6, "temperature": 0}
    done = run("generate", tiny_gguf, "-", *GREEDY, "--json", "--logprobs", 1, input="\ufeffOne\r\ntwo")
    answer, expected = json.loads(done.stdout), model.generate("One\ntwo", logprobs=1, **options)
    assert (answer["text"], answer["logprobs"][0]["logprob"]) == (expected.text, expected.logprobs[0].logprob)
    done = run("chat", tiny_gguf, "-p", "Summarize", *GREEDY, "--json", input="One\n\ntwo\n")
    assert json.loads(done.stdout)["tokens"] == model.chat([user("Summarize\n\nOne\n\ntwo")], **options).tokens


def test_constraints_and_tools(tool_gguf, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"enum": ["a long answer"]}', "utf-8-sig")
    assert run("generate", tool_gguf, "a", "--schema", schema).stdout == '"a long answer"\n'
    short = run("generate", tool_gguf, "a", "--schema", schema, "-n", 2)
    assert short.returncode == 1 and "cut short" in short.stderr
    (tools := tmp_path / "tools.json").write_text('[{"name": "clock"}]')
    done = run(
        "chat", tool_gguf, "-p", "Hi", "--tools", tools, "--tool-choice", "clock", "--logit-bias", "3=99", input=""
    )
    assert json.loads(done.stdout)["name"] == "clock"
    done = run("chat", tool_gguf, "-p", "Hi", *GREEDY, "--template-arg", "enable_thinking=true", input="")
    assert done.stdout == "\n" and not done.stderr.startswith("prompt")  # the reasoning is on stderr


def test_generate_hints_at_chat(tiny_gguf):
    assert "ggml-cy chat" in run("generate", tiny_gguf, "a", "--logit-bias", "2=1000").stderr
    assert "ggml-cy chat" not in run("generate", tiny_gguf, "a", *GREEDY).stderr


def test_old_turns_are_dropped(tiny_gguf):
    done = run(
        "chat", tiny_gguf, "--system", "Be brief", "--context-length", 128, *GREEDY, input="Tell me more.\n" * 12
    )
    assert done.returncode == 0 and done.stderr.count("finished by length") == 12
    assert 1 < done.stderr.count("no longer sees") < 8


class Terminal:
    def __init__(self, *arguments):
        pexpect = need("pexpect")
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = ["-m", "ggml_cy", "chat", *map(str, arguments)]
        self.child = pexpect.spawn(sys.executable, command, env=environment, encoding="utf-8", timeout=60)
        self.child.delaybeforesend, self.end = None, pexpect.EOF
        self.wait()

    def wait(self):
        self.child.expect_exact("\x1b[?2004h")  # the editor asks for bracketed paste

    def type(self, keys, expected):
        self.child.send(keys)
        self.child.expect(expected)
        self.wait()

    def leave(self):
        self.child.sendeof()
        self.child.expect(self.end)
        self.child.close()
        assert self.child.exitstatus == 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals; test_windows.py uses a console")
def test_in_a_terminal(tiny_gguf, tmp_path):
    saved, notes = tmp_path / "my chat.json", tmp_path / "notes.txt"
    notes.write_text("Mine")
    terminal = Terminal(tiny_gguf, "--system", "Be brief", *GREEDY)
    terminal.type("Forget this\r", "finished by")
    terminal.type("/clear\r", "cleared")
    terminal.type("elo\x01H\x1b[C\x1b[Cl\r", "finished by")  # to the start, and then two to the right
    terminal.type("\x1b[200~One\rtwo\x1b[201~\x1b\rthree\r", "finished by")
    terminal.type("/help\r", "/save FILE")
    terminal.type(f"/save {notes}\r", "not a saved conversation")
    terminal.type(f"/load {notes}\r", "not valid JSON")
    terminal.type(f"/save {saved}\r", "Saved 5 messages")
    terminal.leave()
    messages = json.loads(saved.read_text("utf-8"))
    assert [one["content"] for one in messages[1::2]] == ["Hello", "One\ntwo\nthree"] and notes.read_text() == "Mine"

    terminal = Terminal(tiny_gguf, *GREEDY)
    terminal.type(f"/load {saved}\r", "Loaded 5 messages")
    terminal.type("Again\r", "finished by")
    terminal.child.send("\x1b[A")
    terminal.child.expect("Again")
    terminal.type("\r", "finished by")
    terminal.type(f"/save {saved}\r", "Saved 9 messages")
    terminal.leave()
    later = json.loads(saved.read_text("utf-8"))
    assert later[6] == gg.load(tiny_gguf).chat([*messages, user("Again")], max_tokens=6, temperature=0).message
    assert later[7] == user("Again")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals; test_windows.py uses a console")
def test_ctrl_c_stops_only_the_answer(model, tmp_path):
    (z,) = model.tokenizer.encode("z", add_special=False)
    terminal = Terminal(
        write_llama(tmp_path / "long", context_length=30_000), "--logit-bias", f"{z}=1000", "--no-speculate"
    )
    terminal.child.send("Hi\r")
    terminal.child.expect("zzz")
    terminal.type("\x03", "Stopped")
    terminal.type(f"/save {tmp_path / 'chat.json'}\r", "Saved 2 messages")
    terminal.leave()


def test_advice_and_no_limit_for_lines_from_a_pipe(tmp_path):
    folder = write_llama(tmp_path / "advised", context_length=320)
    (folder / "generation_config.json").write_text('{"top_k": 1}')
    done = run("chat", folder, "--ignore-eos", "--json", "-t", 1, input="Hi\nAgain\n")
    first, second = (json.loads(line)["tokens"] for line in done.stdout.splitlines())
    assert first == gg.load(folder).chat([user("Hi")], temperature=0, ignore_eos=True).tokens
    assert len(first) > 256 and len(second) > 256  # the first turn has made room


def test_an_answer_that_breaks_its_schema(tiny_gguf, tmp_path):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    done = run("generate", tiny_gguf, "a", "--schema", tmp_path / "schema.json", "--seed", 0)
    assert done.returncode == 1 and "uniqueItems" in done.stderr
