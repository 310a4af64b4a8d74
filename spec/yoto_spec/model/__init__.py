"""A trained model: its manifest, front, goals, audits and history."""
