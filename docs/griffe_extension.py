"""Lets mkdocstrings render the docstrings, which use Sphinx's roles and ``Example:`` as torch's do."""

import re
from collections.abc import Iterator
from typing import Any

import griffe

_ROLE = re.compile(r":(?:class|func|meth|attr|data|mod):`~?([\w.]+)`")
_ONE_RESULT = {"returns_multiple_items": False, "returns_named_value": False}  # or each line would be a result


class SphinxStyle(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        pkg.docstring = None  # or each section of the page would begin with it
        for one in _everything_in(pkg):
            if one.docstring is not None:
                text = re.sub(r"^Example:$", "Examples:", one.docstring.value, flags=re.MULTILINE)
                one.docstring.parser_options = one.docstring.parser_options | _ONE_RESULT
                owner = one if one.is_class else one.parent
                one.docstring.value = _ROLE.sub(lambda role, owner=owner: _link(role[1], owner, pkg), text)


def _everything_in(parent: griffe.Object) -> Iterator[griffe.Object]:
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _everything_in(member)


def _link(name: str, owner: griffe.Object, package: griffe.Module) -> str:
    """It is optional, so a name that is not on the page stays plain code."""
    is_own = owner.is_class and name in owner.all_members
    target = f"{package.name}.{owner.name}.{name}" if is_own else f"{package.name}.{name.removeprefix('lbptorch.')}"
    return f'<autoref identifier="{target}" optional><code>{name}</code></autoref>'
