"""A method that adds something to another, its base."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field, field_validator
from pydantic.dataclasses import dataclass

from turncredit.credit.base import Method, Need, Policy
from turncredit.credit.catalog import STAGED, build_method
from turncredit.episodes.forest import Group


@dataclass
class Layered(Method):
    base: str = "grpo"
    base_options: dict[str, Any] = Field(default_factory=dict)

    own_needs: ClassVar[frozenset[Need]] = frozenset()

    @field_validator("base")
    @classmethod
    def _runs_in_any_pipeline(cls, base: str) -> str:
        if base in STAGED:
            raise ValueError(f"{base} has stages of its own, so it cannot be a base")
        return base

    @cached_property
    def estimator(self) -> Method:
        return build_method(self.base, self.base_options)

    @property
    def needs(self) -> frozenset[Need]:  # type: ignore[override]
        return self.estimator.needs | self.own_needs

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.estimator.reads

    @property
    def scores(self) -> bool:  # type: ignore[override]
        return "reference" in self.own_needs or asks_for_scores(self.estimator)

    async def gather(self, groups: Sequence[Group], policy: Policy) -> None:
        await self.estimator.gather(groups, policy)


def asks_for_scores(method: Method) -> bool:
    return method.scores and type(method).gather is not Method.gather
