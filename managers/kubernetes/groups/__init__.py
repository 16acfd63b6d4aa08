"""Native gangs: those that a PodGroup, a JobSet, a LeaderWorkerSet or a Job describes."""
