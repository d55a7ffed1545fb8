"""Language models. Their forward passes are in `architectures`."""
