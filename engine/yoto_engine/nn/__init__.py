"""Building blocks of conditioned networks: λ as tensors, FiLM, convolutions and CUDA graphs."""
