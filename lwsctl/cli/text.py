"""Keeps text from the cluster, or from a file, from acting on the terminal."""


def printable(text: str) -> str:
    """The text with every control or formatting character spelled out, line breaks included."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))
