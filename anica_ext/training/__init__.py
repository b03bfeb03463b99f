"""The numerics behind the estimators."""
