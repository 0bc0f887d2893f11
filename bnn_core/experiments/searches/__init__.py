"""The searches behind the tuned settings. Their records are in `data/tuning/`."""
