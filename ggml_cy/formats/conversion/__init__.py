"""From a checkpoint to a GGUF file: its metadata, the type of each weight, and the cache of the results."""
