"""StarCoder: GPT-2 with one key and value head for all queries."""

from ggml_cy.models.architectures.gpt2 import GPT2
from ggml_cy.models.checkpoints.starcoder import StarCoderCheckpoint


class StarCoder(StarCoderCheckpoint, GPT2):
    name = "starcoder"
