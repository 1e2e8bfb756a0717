"""The batch functions, with the names and argument order of torch-sla, and their `custom_vjp`."""
