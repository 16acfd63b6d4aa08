"""Dynamic Resource Allocation: the devices that drivers publish, and the claims that pods make on them."""
