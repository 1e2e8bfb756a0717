"""Times jax_sla beside the installed peers. Run `python -m benchmarks --help`."""
