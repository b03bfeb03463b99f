"""Trains small auto-encoders, with or without an adversary: natively, or in a plain-PyTorch twin."""
