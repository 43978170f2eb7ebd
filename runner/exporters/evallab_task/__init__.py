"""Prepares and grades an exported task. Copied into it, so it uses the standard library alone."""
