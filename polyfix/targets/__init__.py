"""The compilers that polyfix fixes models for. Each vendor has a folder, whose `target.py` lists `TARGETS`."""
