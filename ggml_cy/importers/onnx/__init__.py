"""ONNX files as functions."""
