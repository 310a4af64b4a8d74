"""What persists: jobs and their events in Redis; datasets, checkpoints and models in a folder or on S3."""
