"""Managing datasets, jobs and models, whichever interface asks."""
