"""Training and measuring in a notebook: from a network, its losses and a loader to a model and its front."""
