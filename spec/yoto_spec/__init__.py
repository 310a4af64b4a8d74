"""The vocabulary that every other package shares: jobs, weights, datasets, models, fronts and errors."""
