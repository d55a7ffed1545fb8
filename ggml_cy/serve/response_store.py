"""Earlier answers of the Responses API, which later requests name by id. They are kept in memory only."""

import json
import threading
from collections import OrderedDict
from typing import NamedTuple

from ggml_cy.serve.errors import Json, Refusal, to_json

MOST_RESPONSES, MOST_BYTES = 1000, 64 << 20


class Stored(NamedTuple):
    """As JSON, which takes a known and small amount of memory."""

    response: str
    inputs: str  # all the items before its output
    item_ids: list[str]

    @property
    def size(self) -> int:
        return len(self.response) + len(self.inputs)


class ResponseStore:
    """Past either limit, the response that was used longest ago is forgotten."""

    def __init__(self) -> None:
        self._stored: OrderedDict[str, Stored] = OrderedDict()
        self._owners: dict[str, str] = {}  # the response of each output item
        self._size, self._lock = 0, threading.RLock()

    def add(self, response: Json, inputs: list[Json]) -> None:
        stored = Stored(to_json(response), to_json(inputs), [item["id"] for item in response["output"]])
        if stored.size > MOST_BYTES:
            return
        with self._lock:
            self._stored[response["id"]] = stored
            self._owners.update((item_id, response["id"]) for item_id in stored.item_ids)
            self._size += stored.size
            while len(self._stored) > MOST_RESPONSES or self._size > MOST_BYTES:
                self.remove(next(iter(self._stored)))

    def _used(self, response_id: str, name: str, param: str | None = None, code: str | None = None) -> Stored:
        with self._lock:
            if response_id not in self._stored:
                message = f"{name!r:.80} is not stored, or has been forgotten; send the whole conversation"
                raise Refusal(404, message, param, code)
            self._stored.move_to_end(response_id)
            return self._stored[response_id]

    def remove(self, response_id: str) -> None:
        with self._lock:
            stored = self._used(response_id, response_id)
            del self._stored[response_id]
            self._size -= stored.size
            for item_id in stored.item_ids:
                del self._owners[item_id]

    def response(self, response_id: str) -> Json:
        return json.loads(self._used(response_id, response_id).response)

    def conversation(self, response_id: str) -> list[Json]:
        """Its items, up to the end of that response."""
        stored = self._used(response_id, response_id, "previous_response_id", "previous_response_not_found")
        return json.loads(stored.inputs) + json.loads(stored.response)["output"]

    def item(self, item_id: str) -> Json:
        stored = self._used(self._owners.get(item_id, ""), item_id, "input")
        return json.loads(stored.response)["output"][stored.item_ids.index(item_id)]
