import pytest

from support.views import ProjectWithView, has_namespaces


def _project(tmp_path, view):
    if view not in ("journal", "portable") and not has_namespaces():
        pytest.skip("this system allows no namespaces")
    return ProjectWithView(tmp_path / "project", view)


@pytest.fixture(
    params=[
        "overlay",
        "journal",
        *(pytest.param(view, marks=pytest.mark.slow) for view in ("unprivileged", "portable")),
    ]
)
def viewed(request, tmp_path):
    """A project, once for each kind of view."""
    return _project(tmp_path, request.param)


@pytest.fixture
def journaled(tmp_path):
    return _project(tmp_path, "journal")


@pytest.fixture
def confined(tmp_path):
    return _project(tmp_path, "confined")


@pytest.fixture
def project(tmp_path):
    """With whatever view the system gives."""
    return ProjectWithView(tmp_path / "project", "overlay")
