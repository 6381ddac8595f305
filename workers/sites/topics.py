"""A run's topics, besides those of the protocol's messages."""

#: Each round's summary as it closes, for any listener. A new coordinator may repeat a number.
RESULTS = "results"
#: What only the run's own clients follow: its committed rounds, progress, notices, and its end.
NEWS = "news"
#: An empty message from the scheduler: it has new requests for the coordinator.
REQUESTS = "orders"
#: Sites' requests for rows that the client holds.
ROWS = "rows"
