"""The report: `analysis` is saved with a run, and `page` draws it with `plots`."""
