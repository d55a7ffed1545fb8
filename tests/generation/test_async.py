import asyncio
import threading

import pytest
from support import soon

import ggml_cy as gg

OPTIONS = {"seed": 1, "max_tokens": 40, "ignore_eos": True}
ENDLESS = {"max_tokens": None, "ignore_eos": True}
HELLO = [{"role": "user", "content": "Hello"}]


def is_idle_soon(model):
    return soon(
        lambda: (
            not (
                model._scheduler.steps.turns.everyone() or model._scheduler.cache.live or model._background().is_running
            )
        )
    )


async def text_of(stream):
    return "".join([piece async for piece in stream])


def test_they_give_what_the_plain_calls_give(model):
    prompts = [f"Number {i}" for i in range(20)]
    expected, answer = model.generate(prompts, **OPTIONS), model.chat(HELLO, **OPTIONS)

    async def main():
        assert await asyncio.gather(*(model.agenerate(one, **OPTIONS) for one in prompts)) == expected
        assert await model.agenerate(prompts, **OPTIONS) == expected
        on_thread = asyncio.to_thread(model.generate, prompts, **OPTIONS)
        *texts, again = await asyncio.gather(*(text_of(model.astream(one, **OPTIONS)) for one in prompts), on_thread)
        assert texts == [result.text for result in expected] and again == expected
        assert await model.achat(HELLO, **OPTIONS) == answer and await model.achat([HELLO], **OPTIONS) == [answer]
        assert await text_of(model.astream_chat(HELLO, **OPTIONS)) == answer.text

    for _ in range(2):  # each has a loop of its own
        asyncio.run(main())
    assert is_idle_soon(model)


@pytest.mark.parametrize("how", ["agenerate", "astream", "drop"])
def test_cancelling_frees_the_request(model, how):
    has_begun, may_go_on, lengths = threading.Event(), threading.Event(), []

    def hold(tokens, logits):
        lengths.append(len(tokens))
        has_begun.set()
        assert may_go_on.wait(30)
        return logits

    async def main():
        options = ENDLESS | {"logits_processors": [hold]}
        if how == "drop":
            may_go_on.set()
            await anext(model.astream("a", **options))
            return
        work = model.agenerate("a", **options) if how == "agenerate" else text_of(model.astream("a", **options))
        task = asyncio.create_task(work)
        await asyncio.to_thread(has_begun.wait)  # so the loop runs while a step does
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        may_go_on.set()

    asyncio.run(main())
    assert is_idle_soon(model) and len(lengths) < 60


def test_errors(model):
    async def main():
        with pytest.raises(gg.ArgumentError, match="temperature"):
            await model.agenerate("a", temperature=-1)
        with pytest.raises(ZeroDivisionError):
            await model.agenerate(["a", "b"], logits_processors=[lambda *_: 1 / 0])

    asyncio.run(main())
    assert is_idle_soon(model)
