"""What a part of the check has found, as one line of JSON at a time. It is also a plugin for pytest."""

import json
from pathlib import Path

import pytest


def record(file, **values):
    with Path(file).open("a") as stream:
        stream.write(json.dumps(values) + "\n")


def pytest_addoption(parser):
    parser.addoption("--records")


def pytest_collection_finish(session):
    for item in session.items:
        record(session.config.option.records, kind="test", name=item.nodeid, outcome="out of time")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or not report.passed:
        error = {"error": report.longreprtext[-3000:]} if report.failed else {}
        record(item.config.option.records, kind="test", name=item.nodeid, outcome=report.outcome, **error)
    return report
