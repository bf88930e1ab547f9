"""Shows that the target has bits enough for the values that the inputs hold, or says where it has not."""
