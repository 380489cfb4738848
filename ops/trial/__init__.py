"""The trial of an adapter: a program that checks its matrix units, and races its kernels."""
