"""Limits on what a config may expand to, and on what a problem file may read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from kanlab.errors import UserError

MAX_VALUES = 10_000
"""Keys and values in a YAML file, with aliases expanded."""
MAX_CHARACTERS = 1_000_000
"""Of a YAML file, and of a config with its interpolations expanded."""
MAX_INTERPOLATIONS = 10_000
MAX_DEPTH = 30
"""Of nested lists and mappings, and of interpolations that refer to interpolations."""

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*(?:,[^${}]*)?\}")
_WORKING_DIRECTORY = "${hydra:runtime.cwd}"

type KeyPath = tuple[str, ...]


def check_yaml_size(path: Path) -> None:
    """Count the values that aliases expand to, from the parser's events and without expanding."""
    if path.stat().st_size > MAX_CHARACTERS:
        raise UserError(f"{path} is larger than the limit of {MAX_CHARACTERS:,} bytes.")
    value_count, anchor_sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    with path.open(encoding="utf-8") as file:
        for event in yaml.parse(file):
            match event:
                case yaml.CollectionStartEvent():
                    open_collections.append((event.anchor, value_count))
                    anchor_sizes[event.anchor] = MAX_VALUES  # It may not contain its own alias.
                    value_count += 1
                case yaml.CollectionEndEvent():
                    anchor, start_count = open_collections.pop()
                    anchor_sizes[anchor] = value_count - start_count
                case yaml.AliasEvent():
                    value_count += anchor_sizes.get(event.anchor, 1)
                case yaml.ScalarEvent():
                    value_count += 1
            if value_count > MAX_VALUES or len(open_collections) > MAX_DEPTH:
                raise UserError(
                    f"{path} exceeds the limit of {MAX_VALUES:,} values, with YAML aliases "
                    f"expanded, or {MAX_DEPTH} levels of nesting. Name repeated parts in `let`."
                )


def _walk_nodes(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    yield path, node
    if isinstance(node, Mapping | list):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _walk_nodes(child, (*path, str(key)))


def check_interpolations(config: Any, group: KeyPath) -> None:
    """Bound the work of resolving the unresolved `config`, and keep resolvers out of `group`.

    Results and W&B runs contain the resolved config, so a problem must not reach `oc.env`,
    directly or through the keys that it refers to.
    """
    nodes = dict(_walk_nodes(config))
    costs: dict[KeyPath, tuple[int, int]] = {}

    def measure_expansion(path: KeyPath, depth: int, is_restricted: bool) -> tuple[int, int]:
        """The number of characters and of interpolations that the node expands to."""
        while path not in nodes:  # The path may continue through an interpolated mapping.
            path = path[:-1]
            if not isinstance(nodes.get(path, ""), str):
                return 0, 0
        if path in costs:
            return costs[path]
        node, targets, characters, interpolations = nodes[path], [], 1, 0
        if isinstance(node, str):
            if is_restricted and "${" in _REFERENCE.sub("", node.replace(_WORKING_DIRECTORY, "")):
                raise UserError(
                    f"{'.'.join(path)}={node[:120]}: a problem may interpolate only other keys, as "
                    "in ${problem.p}. Resolvers such as oc.env would copy their values into "
                    "results. Pass the value on the command line."
                )
            for dots, key in _REFERENCE.findall(node):
                parent = path[: -len(dots)] if dots else ()
                targets.append((*parent, *re.findall(r"[\w-]+", key)))
            characters, interpolations, depth = len(node), len(targets), depth + bool(targets)
        elif isinstance(node, Mapping | list):
            keys = node if isinstance(node, Mapping) else range(len(node))
            targets = [(*path, str(key)) for key in keys]
        for target in targets if depth <= MAX_DEPTH else ():
            cost = measure_expansion(target, depth, is_restricted)
            characters, interpolations = characters + cost[0], interpolations + cost[1]
        if characters > MAX_CHARACTERS or interpolations > MAX_INTERPOLATIONS or depth > MAX_DEPTH:
            raise UserError(
                f"{'.'.join(path)}: its interpolations are circular or exceed the limit of "
                f"{MAX_INTERPOLATIONS:,} expansions, {MAX_CHARACTERS:,} characters or {MAX_DEPTH} "
                "levels. In a formula, use a name from `let` without ${...}."
            )
        costs[path] = characters, interpolations
        return costs[path]

    measure_expansion(group, 0, is_restricted=True)
    for key in config.keys() - {"hydra"}:
        measure_expansion((str(key),), 0, is_restricted=False)


class FileConfigSource(file_config_source.FileConfigSource):
    """Applies the limits to each file. Hydra's registry requires its own class's name."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if path.is_file():
            check_yaml_size(path)
        result = super().load_config(config_path)
        if config_path.startswith("problem/"):
            content = OmegaConf.to_container(result.config)
            if isinstance(content, dict):  # Built-in families interpolate a group's name here.
                content["defaults"] = str(content.get("defaults")).replace("${problem}", "")
            check_interpolations({"problem": content}, ("problem",))
        return result


@contextmanager
def limit_config_files() -> Iterator[None]:
    """Inside, Hydra reads files through `FileConfigSource`."""
    Plugins.instance()  # It registers Hydra's own sources.
    sources, scheme = SourcesRegistry.instance().types, FileConfigSource.scheme()
    previous, sources[scheme] = sources[scheme], FileConfigSource
    try:
        yield
    finally:
        sources[scheme] = previous
