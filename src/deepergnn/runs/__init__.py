"""Runs: training into a folder, and predicting, evaluating and reporting from one."""
