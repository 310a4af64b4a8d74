"""The predictor, which answers requests from a bundle."""
