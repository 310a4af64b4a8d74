"""A trained task as files: bundles and ONNX graphs."""
