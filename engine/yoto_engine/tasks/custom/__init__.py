"""A user's own module and losses as an installed task.

`declaring` has `as_task`, `columns` what a job may say, `sides` the tensors that columns become, and `task`
the task itself.
"""
