"""Tokenizers, and chat templates with their sandbox."""
