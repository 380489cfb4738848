"""The other operators, and large arrays through all of them."""
