"""Devices, seeds, fault reports, and the processes of a run."""
