"""The other servers. Each is a program whose ports, model and settings are JSON in the variable `PEER`."""
