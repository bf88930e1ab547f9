"""The driver, which applies the rules and passes to a model until nothing changes."""
