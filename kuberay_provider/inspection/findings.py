"""What `doctor` reports. This is also the JSON that it prints."""

from typing import Literal

import msgspec

# An error stops some scaling. A check that could not be made is "skipped", and its fix says how.
Severity = Literal["error", "warning", "skipped"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "skipped")


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    check: str
    message: str
    fix: str


class Report(msgspec.Struct, frozen=True):
    name: str
    namespace: str
    findings: list[Finding]

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)
