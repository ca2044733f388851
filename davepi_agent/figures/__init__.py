"""The figure check: holds the numbers in the model's prose to what its tools returned."""
