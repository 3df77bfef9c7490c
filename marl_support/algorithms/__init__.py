"""RL algorithms, one class in each file, and the advantages, losses and critics that they share."""
