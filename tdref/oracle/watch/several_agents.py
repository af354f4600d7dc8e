"""One report on a file that trains several agents."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from tdref.oracle.diagnose.report import wrap
from tdref.oracle.watch.report import Watch

_WORST_FIRST = ("mismatch", "inconclusive", "pass")


@dataclass(kw_only=True, eq=False, repr=False)
class SeveralAgents(Watch):
    """Its lists join those of all agents. Its other attributes are those of the worst agent.

    Attributes:
        agents: The report on each agent, in the order in which they are trained.
    """

    agents: list[Watch] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"agents": [agent.as_json() for agent in self.agents]}

    def _text(self) -> str:
        verdicts = ", ".join(agent.verdict for agent in self.agents)
        sections = [wrap(f"{self.subject} trains {len(self.agents)} agents: {verdicts}")]
        for position, agent in enumerate(self.agents, start=1):
            sections.append(f"Agent {position}\n-------\n{agent._text()}")
        return "\n\n".join(sections)


def agents_of(report: Watch) -> list[Watch]:
    return report.agents if isinstance(report, SeveralAgents) else [report]


def combine(reports: Sequence[Watch]) -> Watch:
    """Agents with the same line, formula and faults are repetitions, and are reported once."""
    distinct: dict[object, Watch] = {}
    for agent in (agent for report in reports for agent in agents_of(report)):
        first = distinct.setdefault(
            (agent.line, *agent.targets, *agent.faults, agent.verdict), agent
        )
        first.not_covered += [each for each in agent.not_covered if each not in first.not_covered]
    agents = list(distinct.values())
    if len(agents) == 1:
        return agents[0]

    worst = min(agents, key=lambda agent: _WORST_FIRST.index(agent.verdict))
    attributes = {each.name: getattr(worst, each.name) for each in fields(Watch)}
    for name, value in attributes.items():
        if isinstance(value, list):
            attributes[name] = list(
                dict.fromkeys(x for each in agents for x in getattr(each, name))
            )
    attributes["compared"] = sum(agent.compared for agent in agents)
    return SeveralAgents(**attributes, agents=agents)
