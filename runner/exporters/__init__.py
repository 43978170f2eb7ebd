"""Writes a lab's trials and tasks for other tools. Start with `exporting.py`."""
