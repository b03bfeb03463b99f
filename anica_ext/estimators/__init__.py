"""The scikit-learn transformers. Each is exported from the package root."""
