"""What every server needs: settings, access control, JSON, metrics and ports."""
