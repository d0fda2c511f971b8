import pytest


@pytest.fixture(autouse=True)
def no_page_of_the_stages(request, monkeypatch):
    """Drawing it takes longer than these runs do."""
    if "report" not in request.node.name:
        monkeypatch.setattr("raysr.launch.run.report_stages", lambda folder: None)
