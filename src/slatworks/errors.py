"""The one exception that users are meant to see."""


class SlatworksError(Exception):
    """A job cannot go on. The message names the cause and the remedy in a line or two."""
