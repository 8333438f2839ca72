"""A program that is written against a release keeps working."""

from tests.promises.surface import promised, surface


def test_no_public_name_has_gone():
    assert promised() - surface() == set()


def test_every_public_name_is_promised_on_purpose():
    assert surface() - promised() == set(), "Make it private, or run: python -m tests.promises.surface"
