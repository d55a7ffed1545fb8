"""Where weights come from and go: the Hub, checkpoints, the cache of conversions, and mixes of types."""
