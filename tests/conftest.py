import jax
import pytest
from hypothesis import settings
lazy from built_site import serve_site

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def compilations():
    """The functions that JAX compiles, or loads from its cache, from now on."""
    names = []

    def record_event(event, _seconds, **metadata):
        if event.endswith("backend_compile_duration"):
            names.append(metadata.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    jax.jit(lambda x: x + 1)(1.0)
    assert names, "JAX has renamed its event"
    names.clear()
    yield names
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.fixture(scope="class")
def open_page():
    """A function that opens a page of the built book. Only one Playwright can run at a time."""
    with serve_site() as open_url:
        yield open_url
