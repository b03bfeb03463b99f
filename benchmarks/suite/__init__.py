"""The benchmark suite behind run.py."""
