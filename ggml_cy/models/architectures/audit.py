"""Finding what a file says that no part of the network has obeyed."""

import logging
import re

import numpy as np

from ggml_cy._base.errors import UnsupportedError, one_line
from ggml_cy._base.settings import Settings

HARMLESS = re.compile(
    # The tensors show these.
    r"vocab_size|feed_forward_length|leading_dense_block_count|expert_(?!count$).*|ssm\..*|tensor_data_layout"
    # These matter only to pictures and sound.
    r"|(vision|audio|mm)\..*|\w+_token_(id|index)|n_deepstack_layers|deepstack_mapping|spatial_merge_size"
    r"|rope\.dimension_sections|(rope\.)?mrope_interleaved"
    # A network that has such a norm, rotation or scaling reads these.
    r"|attention\.layer_norm(_rms)?_epsilon|rope\.(dimension_count|freq_base)"
    r"|rope\.scaling\.(finetuned|original_context_length|yarn_.*)"
)
# These would change the logits in any family. A family that obeys one has read it.
DECISIVE = re.compile(
    r"(rope|attention|activation|loop|hyper_connection)\..*|.*_(scale|softcapping|capping)|swiglu_.*"
    r"|expert_count|num_loops|(hidden_)?activation"
)


def check_unread_keys(settings: Settings) -> None:
    """A value of 0 turns a feature off."""
    for key in settings.values:
        if key.startswith("prism.hadamard."):
            raise UnsupportedError(
                f"{settings.source}: {one_line(key):.60} marks rotated weights, which are not supported"
            )
    for key in settings.unasked():
        value = settings.raw(key)
        if HARMLESS.fullmatch(key) or (isinstance(value, int | float | np.ndarray) and not np.any(value)):
            continue
        if DECISIVE.fullmatch(key):
            settings.require(key)
        logging.getLogger("ggml_cy").warning(
            "%s has the setting %.80s, which this architecture does not use",
            settings.source,
            one_line(settings.prefix + key),
        )
