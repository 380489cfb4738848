"""Which kernel runs: by the built-in rule, or by what the tuner has measured."""
