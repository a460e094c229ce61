"""Where work runs: the device, worker processes and Ray."""
