"""OpenAI's Responses API."""

import itertools
import json
import time

from ggml_cy.serve.errors import OVERFLOW, Json, Refusal
from ggml_cy.serve.exchange import named_event
from ggml_cy.serve.jobs import Block, Job, Progress, Reply
from ggml_cy.serve.protocols.generating import DATA_URLS, Generating, new_id
from ggml_cy.serve.protocols.openai import Tokens, described_tokens
from ggml_cy.serve.protocols.responses_body import Item, ResponsesBody, Tool, Toolbox, messages_of

PREFIXES = {"reasoning": "rs_", "text": "msg_", "call": "fc_"}


def _usage(reply: Reply) -> Json:
    n_prompt, n_new = reply.result.n_prompt_tokens, len(reply.result.tokens)
    return {
        "input_tokens": n_prompt,
        "output_tokens": n_new,
        "total_tokens": n_prompt + n_new,
        "input_tokens_details": {"cached_tokens": reply.result.n_cached_tokens, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": reply.n_reasoning_tokens},
    }


def _echoed(tool: Tool) -> Json:
    if tool.type == "namespace":
        return {"type": "namespace", "name": tool.name, "description": tool.description} | {
            "tools": [_echoed(one) for one in tool.tools]
        }
    own = {"parameters": tool.parameters, "strict": tool.strict} if tool.type == "function" else {}
    return {"type": tool.type, "name": tool.name, "description": tool.description} | own


def _custom_input(block: Block) -> str:
    return "" if block.is_cut else str(json.loads(block.text).get("input", ""))


class Responses(Generating[ResponsesBody]):
    body = ResponsesBody
    pictures = DATA_URLS

    def _items(self) -> list[Item]:
        store, previous = self.service.responses, self.fields.previous_response_id
        items = [Item.model_validate(item) for item in store.conversation(previous)] if previous else []
        references: set[str] = set()
        for item in self.fields.input:
            if item.is_reference:
                if item.id in references:  # or a short request could stand for gigabytes
                    raise Refusal(400, f"input refers to {item.id!r:.80} twice", "input")
                references.add(item.id)
            items.append(Item.model_validate(store.item(item.id)) if item.is_reference else item)
        return items

    def make_job(self) -> Job:
        fields = self.fields
        self.toolbox, self.items = Toolbox(fields.tools), self._items()
        self.service.passed_over.note("tool", self.toolbox.hosted)
        self.numbers = itertools.count()
        self.item_ids: dict[int, str] = {}
        self.logprobs: dict[int, Tokens] = {}  # of each block of text
        self.head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.served.name,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "tools": [_echoed(tool) for tool in fields.tools if tool.type not in self.toolbox.hosted],
            **{name: getattr(fields, name) for name in ("tool_choice", "parallel_tool_calls", "store")},
            **fields.given("instructions", "previous_response_id", "metadata"),
            **fields.given("max_output_tokens", "temperature", "top_p"),
        }
        return Job(
            fields.options() | self.toolbox.options(fields.tool_choice),
            messages_of(self.items, fields.instructions, self.toolbox),
            effort=fields.reasoning.effort,
            most_calls=None if fields.parallel_tool_calls else 1,
            is_streamed=fields.stream,
        )

    # ---- Items

    def _id(self, block: Block) -> str:
        if block.index not in self.item_ids:
            self.item_ids[block.index] = new_id(PREFIXES[block.kind])
        return self.item_ids[block.index]

    def _is_custom(self, block: Block) -> bool:
        return block.kind == "call" and self.toolbox.offered[block.name].tool.type == "custom"

    def _part(self, block: Block, text: str) -> Json:
        if block.kind == "reasoning":
            return {"type": "reasoning_text", "text": text}
        logprobs = self.logprobs.get(block.index, []) if text else []
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}

    def _item(self, block: Block, is_done: bool = True) -> Json:
        text = block.text if is_done else ""
        status = "in_progress" if not is_done else "incomplete" if block.is_cut else "completed"
        item = {"id": self._id(block), "status": status}
        if block.kind == "call":
            tool, namespace = self.toolbox.offered[block.name]
            item |= {"call_id": block.call_id, "name": tool.name} | ({"namespace": namespace} if namespace else {})
            if self._is_custom(block):
                return item | {"type": "custom_tool_call", "input": _custom_input(block) if is_done else ""}
            return item | {"type": "function_call", "arguments": text}
        content = [self._part(block, text)] if is_done else []
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": content}
        summary = [{"type": "summary_text", "text": text}] if is_done and self.fields.reasoning.summary else []
        return item | {"type": "reasoning", "summary": summary, "content": content}

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        response = self.head | {"output": list(map(self._item, reply.blocks)), "usage": _usage(reply)}
        response["status"] = "completed"
        if reply.ending == "length":
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        if self.fields.store:
            self.service.responses.add(response, [item.model_dump(exclude_defaults=True) for item in self.items])
        return response

    # ---- The stream

    def _event(self, kind: str, **fields: object) -> str:
        return named_event({"type": f"response.{kind}", "sequence_number": next(self.numbers), **fields})

    def _about(self, block: Block, kind: str, **fields: object) -> str:
        return self._event(kind, item_id=self._id(block), output_index=block.index, **fields)

    def _summary(self, block: Block, kind: str, **fields: object) -> str:
        """Some clients read nothing else, so one that asks for a summary gets the reasoning there too."""
        if block.kind != "reasoning" or not self.fields.reasoning.summary:
            return ""
        return self._about(block, f"reasoning_summary_{kind}", summary_index=0, **fields)

    def _opened(self, block: Block) -> str:
        events = self._event("output_item.added", output_index=block.index, item=self._item(block, is_done=False))
        if block.kind != "call":
            events += self._about(block, "content_part.added", content_index=0, part=self._part(block, ""))
        return events + self._summary(block, "part.added", part={"type": "summary_text", "text": ""})

    def _grown(self, block: Block, piece: str, logprobs: Tokens) -> str:
        if block.kind == "call":
            return "" if self._is_custom(block) else self._about(block, "function_call_arguments.delta", delta=piece)
        if block.kind == "text":
            return self._about(block, "output_text.delta", content_index=0, delta=piece, logprobs=logprobs)
        events = self._about(block, "reasoning_text.delta", content_index=0, delta=piece)
        return events + self._summary(block, "text.delta", delta=piece)

    def _closed(self, block: Block) -> str:
        text = block.text
        if self._is_custom(block):
            events = self._about(block, "custom_tool_call_input.delta", delta=_custom_input(block))
            events += self._about(block, "custom_tool_call_input.done", input=_custom_input(block))
        elif block.kind == "call":
            name = self.toolbox.offered[block.name].tool.name
            events = self._about(block, "function_call_arguments.done", name=name, arguments=text)
        else:
            kind = "output_text.done" if block.kind == "text" else "reasoning_text.done"
            events = self._about(block, kind, content_index=0, text=text, logprobs=[])
            events += self._about(block, "content_part.done", content_index=0, part=self._part(block, text))
            events += self._summary(block, "text.done", text=text)
            events += self._summary(block, "part.done", part={"type": "summary_text", "text": text})
        return events + self._event("output_item.done", output_index=block.index, item=self._item(block))

    def opening(self) -> str:
        return self._event("created", response=self.head) + self.waiting()

    def waiting(self) -> str:
        return self._event("in_progress", response=self.head)

    async def on_progress(self, progress: Progress) -> None:
        """A token's log-probability goes with the text that it adds."""
        for block, step, _ in progress.changes:
            if block.kind == "text" and step == "grow" and progress.logprobs:
                self.logprobs.setdefault(block.index, []).extend(described_tokens(self.tokenizer, progress.logprobs))
        if self.job.is_streamed and self.logprobs and any(change.step == "close" for change in progress.changes):
            await self.emit(await self.service.threads.run(self.progress, progress))  # which repeats them all
        else:
            await super().on_progress(progress)

    def progress(self, progress: Progress) -> str:
        events = ""
        for block, step, piece in progress.changes:
            if step == "grow":
                events += self._grown(block, piece, described_tokens(self.tokenizer, progress.logprobs))
            else:
                events += self._opened(block) if step == "open" else self._closed(block)
        return events

    def ending(self, replies: list[Reply]) -> str:
        response = self.whole(replies)
        return self._event(response["status"], response=response)

    def _is_for_codex(self, refusal: Refusal) -> bool:
        """It knows an overflow only as an event, and by a code that OpenAI's other clients do not list."""
        return refusal.code == OVERFLOW and "codex" in self.request.headers.get("user-agent", "").lower()

    def failure(self, refusal: Refusal) -> str:
        code = (
            OVERFLOW if self._is_for_codex(refusal) else "invalid_prompt" if refusal.status == 400 else "server_error"
        )
        response = self.head | {"status": "failed", "error": {"code": code, "message": str(refusal)}}
        return self._event("failed", response=response)

    async def refuse(self, refusal: Refusal) -> None:
        if self._is_for_codex(refusal) and self.job.is_streamed:
            await self.emit(self.opening_once())
        await super().refuse(refusal)
