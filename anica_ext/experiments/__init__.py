"""Searches, reproductions of the papers, and the executors that run them."""
