"""Every public name has a docstring that stands alone, and a result of a known type."""

import inspect
import re
import typing
from functools import cached_property

import pytest

import lbptorch
import lbptorch.sklearn


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "lbptorch"


def public_names():
    found = {name: getattr(lbptorch, name) for name in lbptorch.__all__ if name != "plot"}
    for module in (lbptorch.plot, lbptorch.sklearn):
        own = {name: one for name, one in vars(module).items() if getattr(one, "__module__", None) == module.__name__}
        found |= {f"{module.__name__}.{name}": one for name, one in own.items() if not name.startswith("_")}
    return found


def function_of(member):
    """The function behind a method or a property, or None for plain data."""
    member = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
    member = inspect.unwrap(getattr(member, "__func__", member))
    return member if inspect.isfunction(member) and is_ours(member) else None


def methods(kind):
    """The name, function and docstring of each public method or property, and whether it needs that docstring.

    An override may leave it to our base class. None is needed for a hook that torch, Lightning or scikit-learn calls,
    or for the workings of a base class that is not public.
    """
    for name in dir(kind):
        function = None if name.startswith("_") else function_of(inspect.getattr_static(kind, name))
        if function is not None:
            owners = [base for base in kind.__mro__ if name in vars(base)]
            texts = [inspect.cleandoc(one.__doc__ or "") for base in owners if (one := function_of(vars(base)[name]))]
            is_needed = name == "forward" or (all(map(is_ours, owners)) and owners[0] in PUBLIC.values())
            yield name, function, next(filter(None, texts), ""), is_needed


def undescribed(thing, text):
    sections = re.findall(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", text, re.MULTILINE)
    described = re.findall(r"^ {4}\*{0,2}(\w+): +\S", "".join(sections), re.MULTILINE)
    arguments = inspect.signature(thing).parameters.values()
    if inspect.isclass(thing):  # one without a constructor inherits (*args, **kwargs)
        arguments = [one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return [one.name for one in arguments if one.name not in ("self", "cls", *described)]


def returns_any(function):
    forms = (function, *typing.get_overloads(function))
    results = [one.__annotations__.get("return", "Any") for one in forms]
    return any(re.search(r"(^|\| |(Optional|Union)\[)(typing\.)?Any\b", str(one)) for one in results)


def faults(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        yield "has no docstring"
    if not re.search(r"^Example:\n +>>> ", text, re.MULTILINE):
        yield "has no example"
    yield from (f"does not describe {name}" for name in undescribed(thing, text))
    if not inspect.isclass(thing):
        yield from ["returns Any"] * returns_any(inspect.unwrap(thing))
        return
    for name, function, own, is_needed in methods(thing):
        if is_needed and not own:
            yield f"{name} has no docstring"
        if "\nArgs:" in own:
            yield from (f"{name} does not describe {one}" for one in undescribed(function, own))
        if returns_any(function):
            yield f"{name} returns Any"


PUBLIC = public_names()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented_and_typed(name):
    assert not list(faults(PUBLIC[name]))
