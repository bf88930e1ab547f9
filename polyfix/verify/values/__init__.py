"""Which values each input holds: stated by the user, shown by data, or guessed from what users bring."""
