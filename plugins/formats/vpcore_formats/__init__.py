"""The files that a forecast can be saved as."""
