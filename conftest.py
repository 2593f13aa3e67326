def pytest_collectstart(collector):
    """nbval compares every output but Markdown, which only `show` and progress bars produce."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/markdown",)
