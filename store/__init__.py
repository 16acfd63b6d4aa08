"""The LMDB log and snapshots."""
