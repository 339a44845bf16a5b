"""Parse settings written in YAML, without YAML 1.1's surprising conversions."""

import re
from typing import Any

import yaml

from nusa.io.options import TableOptions
from nusa.support.errors import InputError

TAG_PREFIX = "tag:yaml.org,2002:"
MAX_REPEATED_VALUES = 100_000  # by aliases, which can be nested to make billions from one line

# The only unquoted values that are not text. YAML 1.1 would also convert `no`, `010` and `1:2`.
IMPLICIT_TYPES = {
    "null": r"(~|null|)$",
    "bool": r"(true|false)$",
    "int": r"(0|-?[1-9][0-9]{0,18})$",
    "float": r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?$|-?[0-9]+[eE][-+]?[0-9]+$",
    "merge": r"<<$",
}

# These keys name classes or columns, so their values are always text: the class `1.10` is not 1.1.
CLASS_KEYS = {"known", "unknown", "outlier_label", "outlier-label"}
TEXT_KEYS = CLASS_KEYS | (TableOptions.model_fields.keys() - {"no_header", "no_label"})


def parse_yaml(text: str | bytes, source: object) -> dict[str, Any]:
    """Return the mapping in a YAML text, without the keys that have no value.

    A `-` in a top-level key becomes `_`. `source` names the text in error messages.
    """
    try:
        values = yaml.load(text, _SettingsLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise InputError(f"{source} is not valid YAML: {reason}") from error
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold `key: value` lines.")
    return {str(key).replace("-", "_"): value for key, value in values.items() if value is not None}


class _SettingsLoader(yaml.SafeLoader):
    """A safe loader that keeps names as text and refuses repeated keys."""

    n_repeated_values = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            self._count_repeated_values(node)
        return node

    def _count_repeated_values(self, aliased: yaml.Node) -> None:
        pending = [aliased]
        while pending:
            node = pending.pop()
            if isinstance(node, yaml.SequenceNode):
                pending += node.value
            elif isinstance(node, yaml.MappingNode):
                pending += [value for _, value in node.value]
            self.n_repeated_values += 1
            if self.n_repeated_values + len(pending) > MAX_REPEATED_VALUES:
                raise yaml.YAMLError(f"its aliases repeat over {MAX_REPEATED_VALUES:,} values.")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        earlier_keys = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue  # the base class refuses a list or a mapping as a key
            if key.value in TEXT_KEYS:
                _mark_as_text(value)
            if key.value in earlier_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is set twice", problem_mark=key.start_mark
                )
            earlier_keys.add(key.value)
        return super().construct_mapping(node, deep)


_SettingsLoader.yaml_implicit_resolvers = {}
for _name, _pattern in IMPLICIT_TYPES.items():
    _SettingsLoader.add_implicit_resolver(TAG_PREFIX + _name, re.compile(_pattern), first=None)


def _mark_as_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _mark_as_text(item)
    elif isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null"):
        node.tag = TAG_PREFIX + "str"
