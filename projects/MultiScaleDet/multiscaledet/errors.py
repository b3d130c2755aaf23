"""The one error that users are meant to see."""

from collections.abc import Collection


class InputError(ValueError):
    """A bad file, option or checkpoint. The message names it and the cause; commands print it and exit 2.

    Example:
        try:
            dataset = load_dataset("my_folder")
        except InputError as error:
            print(error)
    """


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(map(str, choices))}")
