"""What a task must provide, its metrics, and the registry of installed tasks."""
