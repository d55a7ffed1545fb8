"""Awkward uses that could end or hang an interpreter. Each runs in its own."""

import textwrap

import numpy as np
import pytest
from darknet import write_random_weights
from oracles import need
from PIL import Image
from speech import write_random_whisper, write_sound
from support import python
from systems import IMPORTABLE, IS_WINDOWS

PRELUDE = """
import faulthandler, gc, os, signal, sys, threading, time, warnings
import numpy as np, ggml_cy as gg
from systems import ctrl_c_after
faulthandler.dump_traceback_later(60, exit=True)
warnings.simplefilter("ignore", DeprecationWarning)  # of fork beside threads
PATH, GREEDY = sys.argv[1], {"temperature": 0, "max_tokens": 12, "ignore_eos": True}

def chain(x, length):
    for _ in range(length):
        x = gg.tanh(x @ weights)
    return x
weights = gg.Context().tensor(np.eye(256))

def forever(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()
    time.sleep(0.1)

def in_child(check):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(0 if check() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""

SCENES = {
    "exit while computing": """
        model, plan = gg.load(PATH), gg.Graph(chain(np.ones((256, 256)), 3000)).plan(2)
        forever(plan.compute), forever(lambda: model.generate("Hi")), forever(lambda: gg.load(PATH))
        forever(lambda: gg.quantize(np.ones((999, 256)), "q4_k"))
    """,
    "a daemon thread is not ended in the middle of its work": """
        result = gg.Context().variable(np.zeros((256, 256)))
        plan = gg.Graph(gg.assign(result, chain(np.ones((256, 256)), 3000))).plan(2)
        class Waiter:
            def __del__(self, values=result.numpy(), sleep=time.sleep, fail=os._exit):
                for _ in range(3000):
                    if values[-1, -1]:
                        return
                    sleep(0.01)
                fail(1)
        sys.modules["waiter"] = Waiter()  # dropped after other threads have lost the GIL for good
        forever(plan.compute)
    """,
    "an abandoned stream": """
        model = gg.load(PATH)
        expected = model.generate("Hello", **GREEDY).text
        dropped, kept, paused = (model.stream(prompt, **GREEDY) for prompt in ("One", "Two", "Hello"))
        next(dropped), next(kept)
        start = next(paused)
        del dropped
        other = threading.Thread(target=model.generate, args=["Three"])
        other.start(), other.join()
        assert model.generate("Hello", **GREEDY).text == expected
        del model
        assert start + "".join(paused) == expected
    """,
    "threads on one model": """
        from concurrent.futures import ThreadPoolExecutor
        model, prompts = gg.load(PATH), [f"Prompt {i}" for i in range(8)]
        expected = [model.generate(prompt, **GREEDY).text for prompt in prompts]
        def ask(i):
            model.logits(prompt := prompts[i % 8]), model.placement
            return "".join(model.stream(prompt, **GREEDY)) if i % 3 else model.generate(prompt, **GREEDY).text
        assert list(ThreadPoolExecutor(6).map(ask, range(24))) == expected * 3
    """,
    "fork while other threads compute": """
        model, x, counter = gg.load(PATH), gg.Context().input((256, 256)), gg.Context().zeros(())
        plan, inputs = gg.Graph(chain(x, 20), gg.assign(counter, counter + 1)).plan(2), {x: np.eye(256, dtype="f4")}
        text, result = model.generate("Hi", **GREEDY), plan.compute(inputs)[0]
        forever(lambda: plan.compute(inputs)), forever(lambda: model.generate("Other", max_tokens=200))
        for _ in range(5):
            in_child(lambda: (plan.compute(inputs)[0] == result).all() and model.generate("Hi", **GREEDY) == text)
    """,
    "fork during another thread's first calls": """
        model = gg.load(PATH)
        calls = [lambda: model.generate("Hi", max_tokens=1), lambda: model.chat([{"role": "user", "content": "Hi"}])]
        class SlowImports:
            def find_spec(self, name, path, target):
                is_importing.set(), time.sleep(0.002)
        is_importing = threading.Event()
        sys.meta_path.insert(0, SlowImports())
        for call in calls:
            is_importing.clear()
            thread = threading.Thread(target=call)
            thread.start()
            while thread.is_alive() and not is_importing.wait(0.001):
                pass
            in_child(call)
            thread.join()
    """,
    "a million nodes": """
        y = x = gg.Context().input(2)
        for _ in range(1_000_000):
            y = -y
        assert gg.compute(y, inputs={x: [1, 2]})[0].tolist() == [1, 2]
        del y
    """,
    "everything dropped or closed while in use": """
        ctx, file, array, backend = gg.Context(), gg.GGUF(PATH), np.ones((4, 256), np.float32), gg.Backend("cpu")
        table = file.tensors["token_embd.weight"]
        expected = np.tanh(np.tanh(array)) @ table.numpy().T
        plan = gg.Graph(chain(ctx.from_numpy(array), 2) @ table.T).plan(2, backend)
        forever(plan.compute)
        ctx.close(), file.close()
        try:
            array.resize(10**6)
        except ValueError:
            del ctx, file, array, backend, table, weights
        gc.collect()
        assert "ctx" not in globals() and np.allclose(plan.compute()[0], expected, atol=1e-4)
    """,
    "objects that were never initialised": """
        for kind in gg.Tensor, gg.Buffer, gg.Context, gg.TypeTraits, gg.Backend:
            blank = kind.__new__(kind)
            for name in dir(kind):
                try:
                    member = getattr(blank, name)
                    callable(member) and member()
                except Exception:
                    pass
    """,
    "Ctrl-C within one endless step": """
        row = gg.broadcast_to(np.float32([1]), (2**31 - 1,))
        rows, keys = gg.broadcast_to(row, (8, len(row))), gg.broadcast_to(np.ones(256), (len(row), 256))
        vast = gg.broadcast_to(np.float32([1]), (2, 2**43))
        plans = [gg.Graph(y).plan(n) for n in (1, 3) for y in (vast.sum(), vast.sum(1), vast.max(1), gg.top_k(rows, 2))]
        for plan in [*plans, gg.Graph(gg.attention(keys[:2], keys, keys)).plan(2, reference=True)]:
            try:
                with ctrl_c_after(0.01):
                    plan.compute()
                sys.exit("it finished")
            except KeyboardInterrupt:
                pass
    """,
    "Ctrl-C in a model": """
        model = gg.load(PATH)
        expected = model.generate("Hi", **GREEDY)
        for delay in np.geomspace(1e-4, 0.1, 40):
            try:
                with ctrl_c_after(delay):
                    while True:
                        model.generate([5] * 300), model.chat([{"role": "user", "content": "Hi"}])
            except KeyboardInterrupt:
                assert model.generate("Hi", **GREEDY) == expected
        # An interrupt that passed through `exec`, as in an import that makes a named tuple, is remembered by some
        # versions of Python even if it was caught. Without this they would end with the status of SIGINT.
        sys.exit()
    """,
}


def succeeds(script, *arguments):
    done = python("-c", script, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("scene", SCENES)
def test_scene(scene, tiny_gguf):
    if IS_WINDOWS and scene.startswith("fork"):
        pytest.skip("Windows has no fork")
    succeeds(IMPORTABLE + PRELUDE + textwrap.dedent(SCENES[scene]), tiny_gguf)


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no fork")
def test_a_fork_waits_for_every_late_import(checkpoint, tmp_path):
    """A child that is forked during an import finds that module locked for good."""
    write_random_whisper(tmp_path / "whisper.bin"), write_random_weights(tmp_path / "random.weights")
    write_sound(tmp_path / "talk.mp3", np.sin(np.arange(8000, dtype=np.float32) ** 1.5), "mp3", 16000, "mono")
    Image.new("RGB", (40, 30)).save(tmp_path / "photo.jpg")
    script = """
        import os, sys, ggml_cy as gg
        class Watcher:
            def find_spec(self, name, path, target):
                if not gg._base.locks.delays_fork._is_owned():
                    print(name)
        sys.meta_path.insert(0, Watcher())
        os.chdir(sys.argv[2])
        model = gg.load(sys.argv[1], kv_type="q8_0", progress=False)
        model.generate("Hi", max_tokens=2), model.chat([{"role": "user", "content": "Hi"}]), model.importance("Hi")
        gg.load("whisper.bin", progress=False).transcribe("talk.mp3").to_json()
        gg.load("random.weights", progress=False).detect("photo.jpg")
    """
    assert succeeds(textwrap.dedent(script), checkpoint, tmp_path) == ""


@pytest.mark.parametrize("order", ["ggml_cy, llama_cpp, torch", "torch, llama_cpp, ggml_cy"])
def test_beside_another_ggml_and_pytorch(order, tiny_gguf):
    need("llama_cpp"), need("torch")
    script = f"""
        import sys, {order}
        ours = ggml_cy.load(sys.argv[1])
        theirs = llama_cpp.Llama(sys.argv[1], n_ctx=256, logits_all=True, verbose=False)
        theirs.eval([5, 6, 7])
        logits = torch.from_numpy(ours.logits([5, 6, 7]))
        assert (logits - torch.from_numpy(theirs.scores[:3])).abs().max() < 0.01 * logits.abs().max()
    """
    succeeds(textwrap.dedent(script), tiny_gguf)
