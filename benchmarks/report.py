"""A benchmark's result: a table, its targets and the raw figures."""

from dataclasses import dataclass, field


def _cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 20 else f"{value:.2f}"


@dataclass
class Table:
    title: str
    columns: list
    note: str = ""
    raw: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    targets: list = field(default_factory=list)
    failures: list = field(default_factory=list)  # of cases that the others could go on without

    def row(self, *cells):
        self.rows.append(cells)

    def at_least(self, what, value, limit):
        self.targets.append((what, value, f"at least {limit:,}", "met" if value >= limit else "**missed**"))

    def at_most(self, what, value, limit):
        self.targets.append((what, value, f"at most {limit:,}", "met" if value <= limit else "**missed**"))

    def markdown(self):
        parts = [f"## {self.title}", self.note, _grid(self.columns, self.rows)]
        parts.append(_grid(["Target", "Measured", "Wanted", "Verdict"], self.targets))
        parts += [f"**Failed**: {failure}" for failure in self.failures]
        return "\n\n".join(filter(None, parts)) + "\n"


def _grid(columns, rows):
    lines = [columns, ["---"] + ["--:"] * (len(columns) - 1), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)
