"""Simulators whose rules are compiled for CPU threads or CUDA."""
