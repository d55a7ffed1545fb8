"""The Hugging Face Hub: requests, the choice of a file, and whole downloads."""
