"""Work on the model as a whole, where a rule rewrites one node. `rewrite/schedule.py` says when each pass runs."""
