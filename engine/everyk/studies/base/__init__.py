"""What all studies share: from a request to checked data, a neighbour graph and its votes."""
