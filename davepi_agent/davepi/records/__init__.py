"""The business's records: the tools that read and write them."""
