"""The planes that published networks were trained on."""
