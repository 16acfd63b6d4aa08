"""A resource manager at the other end of YuniKorn's `si.v1.Scheduler` gRPC service."""
