"""Values, pictures and tensor files as arrays, and ONNX sessions. Nothing here imports torch or Arrow."""
