"""Readable names of entities, which output shows beside their ids and queries accept."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ..errors import InputError, create_unknown_name_error
from ..tables.values import unescape_formula

if TYPE_CHECKING:
    from .knowledge_graph import KnowledgeGraph

_MAX_LISTED_ENTITIES = 5


class DisplayNames(dict[str, str]):
    """A display name for some of `kg.entities`. Several entities may share one."""

    @cached_property
    def _entities_by_folded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for entity, name in self.items():
            index.setdefault(name.casefold(), []).append(entity)
        return index

    def _find_matches(self, kg: KnowledgeGraph, name: str) -> list[str]:
        """`name` may be `Type::name`. Letter case counts only to decide between entities."""
        if not self:
            return []
        node_type, _, bare_name = name.partition("::")
        nodes = slice(0, kg.num_entities)
        if node_type in kg.schema.node_slices and bare_name:
            name, nodes = bare_name, kg.schema.node_slices[node_type]
        index, key = self._entities_by_folded_name, name.casefold()
        matches = index.get(key) or index.get(unescape_formula(key), [])
        matches = [e for e in matches if nodes.start <= kg.entity_ids.get(e, -1) < nodes.stop]
        return [entity for entity in matches if self[entity] == name] or matches

    def find_entity(self, kg: KnowledgeGraph, name: str) -> int:
        """Return the id in `kg` of the only entity with this display name, or -1."""
        matches = self._find_matches(kg, name)
        return kg.entity_ids[matches[0]] if len(matches) == 1 else -1

    def create_name_error(self, kg: KnowledgeGraph, name: str, suggest: bool) -> InputError:
        """The error for an entity's name that is ambiguous or unknown."""
        if matches := self._find_matches(kg, name):
            listed = ", ".join(map(repr, matches[:_MAX_LISTED_ENTITIES]))
            return InputError(
                f"{name!r} is the display name of {len(matches):,} entities; give one's id: "
                + listed
                + ", ..." * (len(matches) > _MAX_LISTED_ENTITIES)
            )
        names = [*kg.entities, *dict.fromkeys(self.values())] if suggest else ()
        return create_unknown_name_error("entity", name, names)
