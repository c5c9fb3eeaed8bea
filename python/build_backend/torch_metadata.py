"""The provider of dynamic metadata that ties a wheel to one minor version of PyTorch."""

from collections.abc import Mapping
from typing import Any

from build_backend.installed_torch import find_torch


class Provider:
    def build_state(self, state: str) -> None:
        self._is_source = state == "sdist"

    def dynamic_metadata(
        self, settings: Mapping[str, Any], project: Mapping[str, Any]
    ) -> dict[str, Any]:
        if self._is_source:
            return {"dependencies": ["torch"]}
        minor = find_torch().minor_version
        return {
            "version": f"{project['version']}+torch{minor}",
            "dependencies": [f"torch=={minor}.*"],
        }

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}
