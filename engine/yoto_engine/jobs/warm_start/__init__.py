"""Starting a job from an earlier version, or from uploaded parameters."""
