"""Runs ONNX graphs on an NVIDIA GPU. Nothing here is imported unless the settings ask for one."""
