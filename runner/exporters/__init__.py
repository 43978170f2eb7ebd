"""Writes a lab's trials and tasks for other tools."""
