"""Reads the results of other tools into a lab. Start with `importing.py`."""
