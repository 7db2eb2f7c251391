"""A view's circuit on several workers.

The runtime has the whole circuit, with all of its state, as it does with one worker. So saving, undoing, forgetting,
recalling and sharing know nothing of workers, and a small change waits for none. A large change is computed by
partitions, which have copies of their keys' state. They hand back the runs that it adds.

dataflow   the circuit in the runtime, which sends large changes through the stages
stages     which steps the workers take, and by which keys
exchange   dealing rows out to partitions, and gathering them
copies     keeping the partitions' state equal to the runtime's
pace       whether the workers are quicker than the runtime alone
partition  a worker's side
explain    the stages in words
"""
