"""Dialogue in words, apart from the network: values, labelled turns, made-up sentences and the replies."""
