"""Side-by-side timings. `make bench` runs them and rewrites `data/benchmarks/`, which the book shows."""
