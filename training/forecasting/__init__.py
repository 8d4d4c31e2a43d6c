"""The algorithm `forecast`. Its rows are windows of series, so it has steps of its own: see `job.py`."""
