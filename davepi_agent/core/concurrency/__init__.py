"""Tasks within one process, and leases and rate limits across replicas. Any layer may use them."""
