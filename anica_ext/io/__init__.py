"""Recordings, outputs and models on disk."""
