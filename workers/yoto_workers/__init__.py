"""The worker. It is three processes, each of which dies with the one before it:

worker         takes jobs, holds the lease, and alone talks to Redis and publishes; it never loads torch
fork server    imports the engine once, and forks a child for each attempt, so that a job starts at once
child          trains, and writes only checkpoints, curves and staged files, none of which is served

The child also starts a process in which the trained model must answer requests before it is staged.
"""
