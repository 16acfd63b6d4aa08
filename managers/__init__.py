"""Resource managers: what runs the work that the scheduler places."""
