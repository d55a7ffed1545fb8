"""Figures for Prometheus. No label comes from a request, so their number is bounded."""

import collections
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ggml_cy.serve.catalog import Catalog
from ggml_cy.serve.records import Record

MEDIA_TYPE = "text/plain; version=0.0.4"  # of what `generate_latest` writes
# Each is reported as ggml_cy_NAME_total, for each model.
COUNTERS = {
    "prompt_tokens": "Tokens of prompts.",
    "cached_tokens": "Tokens of prompts that were found in the cache.",
    "generated_tokens": "Tokens that were generated.",
    "prompt_seconds": "Time that requests spent in steps up to their first token.",
    "decode_seconds": "Time that requests spent in steps after their first token.",
}


class Metrics:
    """A collector, in prometheus-client's terms. Its own counters would obey the environment of the whole process."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.responses = collections.Counter[int]()  # by status
        self.totals = {name: collections.defaultdict[str, float](float) for name in COUNTERS}

    def count(self, record: Record) -> None:
        self.responses[record.status] += 1
        for name in COUNTERS if record.model else ():
            self.totals[name][record.model] += getattr(record, name)

    def collect(self) -> Iterator[Metric]:
        description = "Responses by status, but for those of /health and /metrics. 499 is a client that left."
        responses = CounterMetricFamily("ggml_cy_responses", description, labels=["status"])
        for status, count in self.responses.items():
            responses.add_metric([str(status)], count)
        yield responses

        for name, description in COUNTERS.items():
            counter = CounterMetricFamily(f"ggml_cy_{name}", description, labels=["model"])
            for model, total in self.totals[name].items():
                counter.add_metric([model], total)
            yield counter

        requests = GaugeMetricFamily("ggml_cy_requests", "Requests that run or wait.", labels=["model"])
        pages = GaugeMetricFamily("ggml_cy_live_pages", "Pages of the cache that such requests hold.", labels=["model"])
        for entry in self.catalog.entries():
            if loaded := entry.model:
                stats = loaded.stats
                requests.add_metric([entry.name], max(entry.n_requests, stats.n_requests))
                pages.add_metric([entry.name], stats.n_live_pages)
        yield requests
        yield pages

    def text(self) -> str:
        return generate_latest(self).decode()
