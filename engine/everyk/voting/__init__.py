"""From neighbours to classes: voting rules, the estimates of bagged replicas, and their fusion."""
