"""Workers that are actors on a Ray cluster, which the user runs. Only this package imports Ray, and only with --ray.

Ray starts the actors, carries their messages, and ends them when the runtime ends. It restarts none: the pool does.

launcher   joining the cluster, and choosing a node for each worker
node       whether a node can be trusted with one
channel    the runtime's end of an actor, whose own end is `worker/actor.py`
parcels    what travels: messages, and the users' Python functions
"""
