"""Runs a source and its converted model side by side.

Only `api`, `command`, `errors` and `result` can be imported without NumPy.
"""
