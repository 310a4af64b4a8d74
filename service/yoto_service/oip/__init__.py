"""The Open Inference Protocol v2, apart from what differs between its gRPC and REST forms."""
