"""What lives in the file store: datasets, models, parameters and checkpoints."""
