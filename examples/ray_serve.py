"""The OpenAI-compatible server on Ray Serve. Each replica loads the model, and batches its own requests.

It needs Ray: pip install "ray[serve]" "ggml-cy[serve]"
From this folder: serve run ray_serve:build model=HuggingFaceTB/SmolLM2-135M-Instruct replicas=2
"""

from ray import serve

import ggml_cy as gg
from ggml_cy.serve import create_app

THREADS, PARALLEL = 1, 16


def build(arguments: dict[str, str]) -> serve.Application:
    def app():  # called in each replica
        return create_app({"model": gg.load(arguments["model"], n_threads=THREADS, parallel=PARALLEL)})

    @serve.deployment(
        num_replicas=int(arguments.get("replicas", 1)),
        max_ongoing_requests=PARALLEL,
        ray_actor_options={"num_cpus": THREADS},
    )
    @serve.ingress(app)
    class Replica:
        pass

    return Replica.bind()
