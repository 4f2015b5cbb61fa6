"""`auto` under --horizon: the next steps of each series. Start at `forecaster.py`."""
