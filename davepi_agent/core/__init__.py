"""The vocabulary: values, events, errors and protocols. Imports no SDK and nothing else of ours."""
