"""Settings that every process shares: limits and logging."""
