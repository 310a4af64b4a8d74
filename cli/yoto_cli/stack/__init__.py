"""The local stack, and how a command reaches a running one."""
