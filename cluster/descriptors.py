"""How many file descriptors a worker's tasks take. docs/cluster.md states the same sums."""

import sys

#: Python, Dask and one Pub/Sub session, with room for the user's own files.
OWN_DESCRIPTORS = 64
#: A site's data, or a host's pipes.
TASK_DESCRIPTORS = 2
#: The pipes to a task's own process, and their other ends while it starts.
PROCESS_DESCRIPTORS = 4
#: Two connections and three ZeroMQ sockets, which cost two each where there is no eventfd.
PEER_DESCRIPTORS = 5 if sys.platform == "linux" else 8
