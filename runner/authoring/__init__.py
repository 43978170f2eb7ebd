"""Makes tasks: scaffolds them, mines them from a history, and audits them."""
