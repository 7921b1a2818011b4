"""Text that stays text in a cell of Markdown, LaTeX or a spreadsheet."""

import re

CSV_ENCODING = "utf-8-sig"
"""Excel takes a file for UTF-8 only if it starts with a BOM."""

_MARKDOWN_SIGN = re.compile(r"[\\`*_\[\]|]")
# Not every dialect lets a backslash escape these.
_MARKDOWN_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;"}
)
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # After the \\ that ends a row, these would be its arguments.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # the default text font has no straight one
        "±": r"$\pm$",
        "λ": r"$\lambda$",
    }
)
_LATEX_LIGATURE = re.compile(r"([-',])(?=\1)")
_FORMULA_AFTER_SEPARATOR = re.compile(r'([,;|]"*)(?=[=+\-@])')
_VALUE_IN_WORDS = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d", re.IGNORECASE
)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def for_markdown(text: str) -> str:
    return _MARKDOWN_SIGN.sub(r"\\\g<0>", _one_line(text)).translate(_MARKDOWN_ENTITIES)


def for_latex(text: str) -> str:
    """Letters stay as they are, so a script other than Latin needs an engine and font for it."""
    return _LATEX_LIGATURE.sub(r"\1{}", _one_line(text).translate(_LATEX))


def without_formulas(text: str) -> str:
    """A spreadsheet that expects another separator would start a cell in mid-text.

    So a space goes between any separator and a sign that opens a formula.
    """
    return _FORMULA_AFTER_SEPARATOR.sub(r"\1 ", _one_line(text))


def for_sheet(text: str) -> str:
    """An apostrophe goes before what could be read as a formula, a number, a date or a truth."""
    text = without_formulas(text)
    is_plain = not text or (text[0].isalpha() and not _VALUE_IN_WORDS.fullmatch(text))
    return text if is_plain else f"'{text}"
