"""The one error that users are meant to see."""


class InputError(ValueError):
    """A bad file, option or checkpoint. The message names it and the cause; commands print it and exit 2."""
