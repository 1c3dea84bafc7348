"""Advice that was written for Python, as the command's user would type it."""

import re
import shlex

_OPTIONS = "weights sigma sigma_x noise ridge loss through select missing device scale family link quantile"
_OPTIONS += " start bounds"
_KEYWORD = re.compile(rf'(?<![\w(])({_OPTIONS.replace(" ", "|")})=(?:"([^"]*)"|(\d(?:\.?\d)*))?')
#: The command has no use for these sentences.
_PYTHON_ONLY = re.compile(r" Give (its )?data=[^.]*\.")


def for_command(message: object) -> str:
    """loss="huber" becomes --loss huber."""

    def option(match: re.Match[str]) -> str:
        flag = "--" + match[1].replace("_", "-")
        return f"{flag} {shlex.quote(value)}" if (value := match[2] or match[3]) else flag

    text = str(message)
    # Model text is typed the same way everywhere.
    return text if text.startswith("Model: ") else _KEYWORD.sub(option, _PYTHON_ONLY.sub("", text))
