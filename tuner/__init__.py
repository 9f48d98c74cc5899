"""The search: evolution over the genes, against verified timings. Private."""
