"""Reading transformers checkpoints as GGUF. Each file here has its forward passes in that of `architectures`."""

from ggml_cy.models.checkpoints.base import Checkpoint, TransformerCheckpoint
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint, import_sizes
from ggml_cy.models.checkpoints.rotary import import_rotation, import_sections
from ggml_cy.models.checkpoints.steps import (
    add_one,
    change_values,
    drop_single_axes,
    group_by_role,
    import_activation,
    import_experts,
    import_sliding_layers,
    import_window,
    layers_of_type,
)

__all__ = [
    "Checkpoint",
    "LlamaCheckpoint",
    "TransformerCheckpoint",
    "add_one",
    "change_values",
    "drop_single_axes",
    "group_by_role",
    "import_activation",
    "import_experts",
    "import_rotation",
    "import_sections",
    "import_sizes",
    "import_sliding_layers",
    "import_window",
    "layers_of_type",
]
