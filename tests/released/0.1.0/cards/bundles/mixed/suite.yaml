imports:
- closed
- pl*
