"""How a night ended, in words."""

from hca_storage.store.runs import Record

PASSED = "passed"


def verdict_of(night: Record) -> str:
    """From its record in the history, where older nights lack the later keys."""
    if night.get("unfinished"):
        return "unfinished"
    if night.get("error"):
        return "skipped" if night["skipped"] else "broke off"
    if night["regressed"]:
        return "regressed"
    return "images failed" if night["failed"] else PASSED


def explanation(error: str, regressions: list[Record], failed: list[dict[str, str]]) -> list[str]:
    lines = [f"The night did not finish: {error}."] if error else []
    for each in regressions:
        if each["drops"]:
            drops = ", ".join(f"{metric} by {drop:.3f}" for metric, drop in each["drops"].items())
            worst = (
                f"{w['name']} ({w['before']:.2f} → {w['after']:.2f})" for w in each["worse"][:5]
            )
            lines += [
                f"Regression in {each['series']}, on {each['compared']} images: {drops}.",
                f"  Worst: {', '.join(worst)}.",
            ]
        if each["lost"]:
            lines.append(
                f"Regression in {each['series']}: {each['lost']} of the baseline's images are no "
                f"longer scored, such as {', '.join(each['lost_names'][:5])}."
            )
        if each["unknown"]:
            lines.append(
                f"The baseline of {each['series']} has no {' or '.join(each['unknown'])}; "
                "pass --accept to make this night the baseline."
            )
        lines.append(f"  Changed since the baseline: {'; '.join(each['changes']) or 'unknown'}.")
    if failed:
        lines.append(
            f"{len(failed)} images failed, first {failed[0]['file']}: {failed[0]['reason']}"
        )
    return lines
