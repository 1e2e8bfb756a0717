"""A Griffe extension that keeps private names out of the API reference."""

from typing import Any

import griffe


class PublicSignatures(griffe.Extension):
    """Drops annotations, which are mostly `Any` or private, and spells out named defaults."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Only `__init__` would give a class its signature."""
        if "__new__" in cls.members:
            cls.set_member(
                "__init__", griffe.Function("__init__", parameters=cls["__new__"].parameters)
            )

    def on_attribute(self, *, attr: griffe.Attribute, **_: Any) -> None:
        attr.annotation = None

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        func.returns = None
        for parameter in func.parameters:
            parameter.annotation = None
            match func.module.members.get(str(parameter.default)):
                # A number in a marker class, which tells it from the same one given by a caller.
                case griffe.Attribute(value=griffe.ExprCall(arguments=[number])):
                    parameter.default = number
