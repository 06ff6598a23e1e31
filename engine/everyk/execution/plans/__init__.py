"""How a search is cut into tasks. Every plan gives the same neighbours."""

from everyk.execution.plans.direct import Direct
from everyk.execution.plans.plan import Plan, Workload
from everyk.execution.plans.sharded import Sharded, ShardedSymmetric
from everyk.execution.plans.symmetric import Symmetric

PLANS: list[type[Plan]] = [Symmetric, ShardedSymmetric, Sharded, Direct]
"""In order of preference. The last suits every search."""


def plan_for(work: Workload) -> Plan:
    return next(plan for plan in (each(work) for each in PLANS) if plan.suits())
