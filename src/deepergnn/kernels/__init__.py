"""Back ends. `reference` says what is computed; `cpu` and `gpu` compute it fast, file for file."""
