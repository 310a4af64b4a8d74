"""The gRPC inference clients."""
