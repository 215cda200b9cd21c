"""Speed and memory beside PyG. Run `python -m benchmarks --help`."""
