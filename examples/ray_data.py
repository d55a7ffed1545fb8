"""Generation, embedding and detection over a Ray Data set. Each actor unpickles the model once, which loads it there.

It needs Ray: pip install "ray[data]"
"""

import argparse

import ray

import ggml_cy as gg


class Complete:
    def __init__(self, model: gg.LanguageModel) -> None:
        self.model = model

    def __call__(self, batch: dict) -> dict:
        results = self.model.generate(batch["text"].tolist(), max_tokens=16, temperature=0)  # decoded together
        return {"prompt": batch["text"], "completion": [result.text for result in results]}


class Embed:
    def __init__(self, model: gg.EmbeddingModel) -> None:
        self.model = model

    def __call__(self, batch: dict) -> dict:
        return {"text": batch["text"], "vector": self.model.embed(batch["text"])}


class Detect:
    def __init__(self, model: gg.Detector) -> None:
        self.model = model

    def __call__(self, row: dict) -> dict:
        return {"path": row["item"], "labels": " ".join(found.label for found in self.model.detect(row["item"]))}


def on_actors(source: str, n_actors: int) -> dict:
    model = gg.load(source, n_threads=1)  # Ray gives each actor one core
    return {"fn_constructor_args": [model], "compute": ray.data.ActorPoolStrategy(size=n_actors), "num_cpus": 1}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language_model")
    parser.add_argument("detector")
    parser.add_argument("--prompts", nargs="+", required=True)
    parser.add_argument("--images", nargs="+", required=True, help="paths that every node can read")
    parser.add_argument("--embedder", help="a model that embeds the prompts too")
    parser.add_argument("--actors", type=int, default=2)
    options = parser.parse_args()

    prompts = ray.data.from_items([{"text": text} for text in options.prompts])
    for row in prompts.map_batches(
        Complete, batch_size=8, **on_actors(options.language_model, options.actors)
    ).take_all():
        print(f"{row['prompt']!r} -> {row['completion']!r}")
    if options.embedder:
        for row in prompts.map_batches(Embed, batch_size=256, **on_actors(options.embedder, options.actors)).take_all():
            print(f"{row['text']!r} -> [{row['vector'][0]:.4f}, ...]")
    for row in (
        ray.data.from_items(options.images).map(Detect, **on_actors(options.detector, options.actors)).take_all()
    ):
        print(f"{row['path']}: {row['labels']}")
