"""Redraw the tables and chart of docs/benchmarks.md: python -m benchmarks.page FIGURES.json"""

import json
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
CHARTED = (
    "one-task",
    "own-names",
    "contended",
    "contended-1ms",
    "hand-off-1ms",
    "fair",
    "fair-1ms",
    "redlock",
)


def _table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def _verdict(text, met):
    return text if met else f"**{text}, missed**"


def _races(data):
    def figures(result):
        return f"{result['rate']:,.0f} / {result['p99'] * 1e3:,.1f} / {result['redis_cpu'] * 1e6:,.0f}"

    for row in data["rows"]:
        for index, ratio in enumerate(row["ratios"]):
            ours, peer, p99 = ratio["ours"], ratio["peer"], ratio["measure"] == "p99"
            yield [
                "" if index else f"`{row['name']}`: {row['workload']}",
                ours,
                figures(row["results"][ours]),
                "our lock" if peer == "lock" else peer,
                figures(row["results"][peer]),
                f"{ratio['ratio']:.2f}" + " of its p99" * p99,
                _verdict(f"{ratio['target']:g}", ratio["met"]) if ratio["target"] else "",
            ]


def _checks(data):
    for check in data["checks"]:
        for index, figure in enumerate(check["figures"]):
            limit = "" if figure["limit"] is None else _verdict(f"{figure['limit']:,g}", figure["met"])
            value = f"{figure['value']:,.2f}".removesuffix(".00")
            yield ["" if index else f"`{check['name']}`", figure["name"], value, limit]


def _setting(data):
    trips = ", ".join(f"{site} {trip * 1e3:.2f} ms" for site, trip in data["round_trips"].items())
    timing = f"the median of {data['repeats']} races of {data['seconds']:g} s"
    return "\n".join(
        f"- {key.capitalize()}: {value}"
        for key, value in {**data["setting"], "round trip": trips, "each figure": timing}.items()
    )


def _chart(data):
    import matplotlib.pyplot as plt

    rows = [row for row in data["rows"] if row["name"] in CHARTED]
    figure, panels = plt.subplots(len(rows), figsize=(8, 0.85 * len(rows)), layout="constrained")
    for panel, row in zip(panels, rows, strict=True):
        rates = {name: result["rate"] for name, result in row["results"].items()}
        ours, peer = row["ours"][0], max(rates.keys() - set(row["ours"]), key=rates.get)
        bars = panel.barh(
            [peer, f"aiolocks {ours}"], [rates[peer], rates[ours]], color=["#a8adb4", "#1f6fb5"]
        )
        panel.bar_label(
            bars, [f"{rates[peer]:,.0f}", f"{rates[ours]:,.0f} ({rates[ours] / rates[peer]:.1f}x)"], padding=4
        )
        panel.set_title(row["workload"], loc="left", fontsize=10, fontweight="bold", pad=2)
        panel.set_xlim(0, 1.22 * max(rates[ours], rates[peer]))
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    figure.suptitle("Lock cycles a second, beside the best peer (each pair on its own scale)")
    figure.savefig(DOCS / "benchmarks.png", dpi=100)


def main(path):
    data, page = json.loads(Path(path).read_text()), DOCS / "benchmarks.md"
    parts = {
        "setting": _setting(data),
        "races": _table(
            ["Workload", "Ours", "Figures", "Against", "Figures", "Ratio", "Target"], _races(data)
        ),
        "checks": _table(["Check", "What", "Figure", "Limit"], _checks(data)),
    }
    between = r"(?s)<!-- (\w+) -->\n.*?<!-- end -->"
    page.write_text(
        re.sub(between, lambda m: f"<!-- {m[1]} -->\n{parts[m[1]]}\n<!-- end -->", page.read_text())
    )
    _chart(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
