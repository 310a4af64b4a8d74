"""The user's own network.

`conditioning` makes any module read λ, and `network` puts it behind the task protocol. `fitting` trains
that on torch datasets, in a notebook; `declaring` makes it an installable task, for uploaded columns.
"""
