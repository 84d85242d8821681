def pytest_configure(config):
    config.addinivalue_line("markers", "campaign: a 30 s run of the fault campaign")
