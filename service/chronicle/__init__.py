"""What the follower gathers from the log for the REST routes and the metrics: counters, histories and event records."""
