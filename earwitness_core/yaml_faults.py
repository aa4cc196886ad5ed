"""Says what is wrong with a piece of YAML without quoting any of it, since it may be a secret."""

import re

import yaml

_QUOTE_IT = "put a value in quotes if it begins with a sign such as * ! & @ or #, or holds ': '"


def describe_syntax(error: yaml.MarkedYAMLError) -> str:
    """The library's own words quote aliases, tags and characters."""
    is_unfinished = isinstance(error, yaml.scanner.ScannerError) and error.context_mark
    mark = error.context_mark if is_unfinished else error.problem_mark
    if mark is None:
        return "it is not valid YAML"
    nearby = "".join((mark.buffer or "").splitlines()[max(0, mark.line - 1) : mark.line + 1])
    advice = f"check its indentation, brackets and quotes, and {_QUOTE_IT}"
    for character, name in (("\t", "tab"), ("\N{NO-BREAK SPACE}", "no-break space")):
        if character in nearby:
            advice = f"write plain spaces for each {name} on or before it"
    return f"line {mark.line + 1}: it is not valid YAML; {advice}"


def misreading(key: yaml.Node, value: yaml.Node, is_secret: bool) -> str | None:
    """Why an entry that is valid YAML is not what its writer meant: the value became a key, an anchor or a comment."""
    if value.value != "" or not value.tag.endswith(":null"):
        return None
    text, end = key.end_mark.buffer or "", key.end_mark.pointer or 0
    if not re.compile(r"\s*:").match(text, end):
        return "expected 'name: value', with a space after the colon; put a value that holds a comma in quotes"
    if is_secret and re.compile(r"\s*:[ \t]+[&#!]\S").match(text, end):
        return f"YAML reads this secret as empty; {_QUOTE_IT}"
    return None
