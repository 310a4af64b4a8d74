"""Loaded models and batching, behind every interface. Everything here runs on one event loop."""
