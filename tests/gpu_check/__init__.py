"""The check of the GPU code on a real device, and its rehearsal: see `docs/platforms.md`."""
