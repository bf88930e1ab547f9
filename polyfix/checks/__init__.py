"""The checks: well-formedness, equal outputs, and the real compiler's verdict."""
