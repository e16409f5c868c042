"""Do as a message advises."""

import re
import shlex

_SETTING = r"setting `([\w.]+)(?:=([^`]*))?`"


def offers(message):
    """Each way out that a message offers, as keywords. Settings that it joins by "and" belong together."""
    found = []
    for offer in re.finditer(rf"{_SETTING}(?: and the {_SETTING})*", str(message)):
        keywords = {}
        for name, value in re.findall(_SETTING, offer[0]):
            keywords.setdefault(name, []).extend(shlex.split(value))
        found.append({name: own[0] if len(own) == 1 else own or True for name, own in keywords.items()})
    return found


def advised(message, name):
    """The first offer that has this setting."""
    return next(keywords for keywords in offers(message) if name in keywords)
