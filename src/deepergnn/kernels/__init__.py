"""Back ends. `reference` says what is computed; `cpu` computes it fast, file for file."""
