"""Learning on Gymnasium environments with the reference updates, and exact values to judge it."""
