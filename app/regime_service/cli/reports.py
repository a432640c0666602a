"""Printing of the library's reports and regime estimates."""

from regime_service.cli.terminal import print_lines, print_table
from regimes.reporting.estimates import build_probability_table, describe_estimate
from regimes.reporting.report import prefix_note
from regimes.reporting.tables import ReportTable
lazy from regimes.filtering import Track
lazy from regimes.fitting.fit_report import build_fit_report
lazy from regimes.reporting.reportable import Reportable
lazy from regimes.results import RegimeEstimate


def print_report(result: Reportable) -> None:
    report = result.build_report()
    print_lines(*report.summary)
    print_report_tables(*report.main_tables)
    print_lines("", *report.conclusions)


def print_fit_report(track: Track) -> None:
    """Print the report of the last fit with its latest estimate, whose notes are added unless the fit has them too."""
    report, estimate = build_fit_report(track.legs[-1].fit, track.checkpoint), track.latest
    print_lines(*report.summary)
    print_report_tables(*report.main_tables)
    print_regime_estimate(estimate)
    if conclusions := dict.fromkeys([*report.conclusions, *(prefix_note("Note: ", note) for note in estimate.notes)]):
        print_lines("", *conclusions)


def print_regime_estimate(estimate: RegimeEstimate) -> None:
    print_report_tables(build_probability_table(estimate))
    print_lines("", *describe_estimate(estimate))


def print_report_tables(*tables: ReportTable) -> None:
    for table in tables:
        print_table(table.title, table.header, table.format_rows())
