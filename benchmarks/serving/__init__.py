"""Our server beside mosec, MLServer, LitServe and a grpcio echo, on the same trained models.

Every request is one row with its own λ. The server has one core and the load has another, and servers that
are not being measured are paused. Cases take turns over a few rounds. When the clock has stopped, every reply
is compared with the predictor's answer for that row and λ.
"""
