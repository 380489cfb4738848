"""A seeded, stateful fuzzer over the public interface."""
